// A CUDA runtime, driver and cuBLAS whose kernels do nothing. It is loaded with LD_PRELOAD.
//
// "Device" memory is host memory that is mapped lazily, so a model that is never touched takes none.
// launch.py adds a stub that returns success for every CUDA function that isn't defined here.

#include <cuda.h>
#include <dlfcn.h>
#include <driver_types.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <thread>

// ---- The card

namespace {

long setting(const char* name, long otherwise) {
  const char* value = getenv(name);
  return value ? atol(value) : otherwise;
}

struct Card {
  int sm;
  int multiprocessors;
  int threads_per_multiprocessor;
  int shared_bytes_per_block;
};

const Card& card() {
  static const Card cards[] = {
      {75, 40, 1024, 65536},    // T4
      {80, 108, 2048, 166912},  // A100
      {89, 128, 1536, 101376},  // RTX 4090
      {90, 132, 2048, 232448},  // H100
  };
  static const long sm = setting("SIMULATED_GPU_SM", 90);
  for (const Card& each : cards)
    if (each.sm == sm) return each;
  abort();
}

const int CUDA_VERSION_SHOWN = 13000;
const int MAX_THREADS_PER_BLOCK = 1024;
const int MAX_GRID_X = 2147483647;
const int MAX_GRID_YZ = 65535;
const int REGISTERS = 65536;
const int STATIC_SHARED_BYTES = 49152;
const int WARP_SIZE = 32;
const int MEMORY_BUS_BITS = 5120;

int device_attribute(int attribute) {
  switch (attribute) {
    case cudaDevAttrMaxThreadsPerBlock: return MAX_THREADS_PER_BLOCK;
    case cudaDevAttrMaxGridDimX: return MAX_GRID_X;
    case cudaDevAttrMaxGridDimY:
    case cudaDevAttrMaxGridDimZ: return MAX_GRID_YZ;
    case cudaDevAttrMaxSharedMemoryPerBlock: return STATIC_SHARED_BYTES;
    case cudaDevAttrWarpSize: return WARP_SIZE;
    case cudaDevAttrMaxRegistersPerBlock:
    case cudaDevAttrMaxRegistersPerMultiprocessor: return REGISTERS;
    case cudaDevAttrClockRate:
    case cudaDevAttrMemoryClockRate: return 1500000;  // kHz
    case cudaDevAttrMultiProcessorCount: return card().multiprocessors;
    case cudaDevAttrGlobalMemoryBusWidth: return MEMORY_BUS_BITS;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return card().threads_per_multiprocessor;
    case cudaDevAttrComputeCapabilityMajor: return card().sm / 10;
    case cudaDevAttrComputeCapabilityMinor: return card().sm % 10;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor:
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return card().shared_bytes_per_block;
    default: return 0;
  }
}

}  // namespace

// ---- Counters. card.py names them in the same order.

enum Counter {
  KERNELS,
  MATRIX_CALLS,
  TRITON_KERNELS,
  COPIES,
  SYNCS,
  REPLAYS,
  CAPTURES,
  GRAPH_NODES,
  DEVICE_ALLOCATIONS,
  PINNED_ALLOCATIONS,
  ILLEGAL_CALLS,
  LIVE_GRAPHS,
  USED_BYTES,
  COUNTERS
};

extern "C" {
std::atomic<long> null_counts[COUNTERS];
}

namespace {

long total_bytes() { return setting("SIMULATED_GPU_BYTES", 80L << 30); }

// ---- Errors, handles and graph capture

thread_local int last_error = cudaSuccess;
thread_local int capture_mode = cudaStreamCaptureModeGlobal;
thread_local void* blas_stream = nullptr;

struct {
  void* stream = nullptr;
  std::thread::id thread;
  bool is_invalid = false;
  unsigned long long id = 0;
} capture;

int fail(int error) { return last_error = error; }

// Streams, events, modules and graphs need only differ from each other.
template <typename Handle>
int new_handle(Handle* handle) {
  static std::atomic<long> next{0x1000};
  *handle = reinterpret_cast<Handle>(next += 16);
  return cudaSuccess;
}

bool is_captured(void* stream) { return capture.stream && stream == capture.stream; }

// Work on a stream that is being captured becomes a node of the graph, and is not launched.
int enqueue(Counter kind, void* stream) {
  null_counts[is_captured(stream) ? GRAPH_NODES : kind]++;
  return cudaSuccess;
}

// CUDA forbids some calls in a thread that is capturing. One of them invalidates the capture.
int refuse_during_capture(const char* call) {
  const bool is_capturing = capture.stream && capture.thread == std::this_thread::get_id();
  if (!is_capturing || capture_mode == cudaStreamCaptureModeRelaxed) return cudaSuccess;
  fprintf(stderr, "[simulated GPU] %s during a capture\n", call);
  null_counts[ILLEGAL_CALLS]++;
  capture.is_invalid = true;
  return fail(cudaErrorStreamCaptureUnsupported);
}

int synchronize(const char* call) {
  if (int error = refuse_during_capture(call)) return error;
  null_counts[SYNCS]++;
  return cudaSuccess;
}

// ---- Memory

struct Allocation {
  size_t bytes;
  bool is_on_device;
};

std::mutex allocations_lock;
// Never destroyed, since PyTorch still frees memory while the process exits.
auto& allocations = *new std::map<char*, Allocation>;

int allocate(void** pointer, size_t bytes, bool on_device) {
  std::lock_guard<std::mutex> guard(allocations_lock);
  if (on_device && null_counts[USED_BYTES] + long(bytes) > total_bytes()) return fail(cudaErrorMemoryAllocation);
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  *pointer = mmap(nullptr, bytes ? bytes : 1, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (*pointer == MAP_FAILED) return fail(cudaErrorMemoryAllocation);
  allocations[static_cast<char*>(*pointer)] = {bytes, on_device};
  null_counts[on_device ? DEVICE_ALLOCATIONS : PINNED_ALLOCATIONS]++;
  if (on_device) null_counts[USED_BYTES] += bytes;
  return cudaSuccess;
}

int release(void* pointer) {
  std::lock_guard<std::mutex> guard(allocations_lock);
  auto found = allocations.find(static_cast<char*>(pointer));
  if (found == allocations.end()) return cudaSuccess;
  munmap(pointer, found->second.bytes);
  if (found->second.is_on_device) null_counts[USED_BYTES] -= found->second.bytes;
  allocations.erase(found);
  return cudaSuccess;
}

cudaMemoryType memory_type(const void* pointer) {
  std::lock_guard<std::mutex> guard(allocations_lock);
  char* address = const_cast<char*>(static_cast<const char*>(pointer));
  auto after = allocations.upper_bound(address);
  if (after == allocations.begin()) return cudaMemoryTypeUnregistered;
  const auto& [start, allocation] = *std::prev(after);
  if (address >= start + allocation.bytes) return cudaMemoryTypeUnregistered;
  return allocation.is_on_device ? cudaMemoryTypeDevice : cudaMemoryTypeHost;
}

// Without values, a large copy would only fill main memory with pages that nothing reads.
bool is_worth_copying(size_t bytes) {
  static const bool has_values = setting("SIMULATED_GPU_VALUES", 0);
  return has_values || bytes <= 1 << 16;
}

// ---- Kernel launches

struct Dim3 {
  unsigned x, y, z;
};

thread_local struct {
  Dim3 grid, block;
  size_t shared_bytes;
  void* stream;
} pending_launch;

int launch(Dim3 grid, Dim3 block, void* stream) {
  const bool is_empty = !grid.x || !grid.y || !grid.z;
  const bool is_too_large = grid.y > MAX_GRID_YZ || grid.z > MAX_GRID_YZ;
  if (is_empty || is_too_large || block.x * block.y * block.z > MAX_THREADS_PER_BLOCK)
    return fail(cudaErrorInvalidConfiguration);
  return enqueue(KERNELS, stream);
}

template <typename T, typename Value>
int answer(T* out, Value value) {
  *out = static_cast<T>(value);
  return cudaSuccess;
}

int not_supported() { return cudaErrorNotSupported; }

}  // namespace

extern "C" {

// ---- The runtime: devices and errors

int cudaGetDeviceCount(int* count) { return answer(count, 1); }
int cudaGetDevice(int* device) { return answer(device, 0); }
int cudaDriverGetVersion(int* version) { return answer(version, CUDA_VERSION_SHOWN); }
int cudaRuntimeGetVersion(int* version) { return answer(version, CUDA_VERSION_SHOWN); }
int cudaDeviceGetAttribute(int* value, int attribute, int) { return answer(value, device_attribute(attribute)); }

int cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  memset(properties, 0, sizeof *properties);
  sprintf(properties->name, "Simulated sm_%d", card().sm);
  properties->major = card().sm / 10;
  properties->minor = card().sm % 10;
  properties->totalGlobalMem = total_bytes();
  properties->multiProcessorCount = card().multiprocessors;
  properties->maxThreadsPerMultiProcessor = card().threads_per_multiprocessor;
  properties->maxBlocksPerMultiProcessor = 32;
  properties->warpSize = WARP_SIZE;
  properties->maxThreadsPerBlock = MAX_THREADS_PER_BLOCK;
  properties->maxThreadsDim[0] = properties->maxThreadsDim[1] = MAX_THREADS_PER_BLOCK;
  properties->maxThreadsDim[2] = 64;
  properties->maxGridSize[0] = MAX_GRID_X;
  properties->maxGridSize[1] = properties->maxGridSize[2] = MAX_GRID_YZ;
  properties->regsPerBlock = properties->regsPerMultiprocessor = REGISTERS;
  properties->sharedMemPerBlock = STATIC_SHARED_BYTES;
  properties->sharedMemPerBlockOptin = card().shared_bytes_per_block;
  properties->sharedMemPerMultiprocessor = card().shared_bytes_per_block + 1024;
  properties->l2CacheSize = 1 << 20;
  properties->memoryBusWidth = MEMORY_BUS_BITS;
  properties->unifiedAddressing = 1;
  return cudaSuccess;
}

int cudaPeekAtLastError() { return last_error; }

int cudaGetLastError() {
  const int error = last_error;
  last_error = cudaSuccess;
  return error;
}

const char* cudaGetErrorName(int) { return "cudaErrorSimulated"; }

const char* cudaGetErrorString(int error) {
  switch (error) {
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInvalidConfiguration: return "invalid configuration argument";
    case cudaErrorStreamCaptureUnsupported: return "operation not permitted when stream is capturing";
    case cudaErrorStreamCaptureInvalidated: return "operation failed due to a previous error during capture";
    default: return "an error on the simulated card";
  }
}

int cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long, int* status) {
  *function = dlsym(RTLD_DEFAULT, name);
  if (!*function) *function = reinterpret_cast<void*>(not_supported);
  if (status) *status = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

// ---- The runtime: memory

int cudaMalloc(void** pointer, size_t bytes) {
  if (int error = refuse_during_capture("cudaMalloc")) return error;
  return allocate(pointer, bytes, true);
}

int cudaHostAlloc(void** pointer, size_t bytes, unsigned) {
  if (int error = refuse_during_capture("cudaHostAlloc")) return error;
  return allocate(pointer, bytes, false);
}

int cudaFree(void* pointer) {
  if (int error = refuse_during_capture("cudaFree")) return error;
  return release(pointer);
}

int cudaFreeHost(void* pointer) { return release(pointer); }

int cudaMemGetInfo(size_t* free_bytes, size_t* total) {
  *total = total_bytes();
  return answer(free_bytes, *total - null_counts[USED_BYTES]);
}

int cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  memset(attributes, 0, sizeof *attributes);
  attributes->type = memory_type(pointer);
  if (attributes->type != cudaMemoryTypeUnregistered)
    attributes->devicePointer = attributes->hostPointer = const_cast<void*>(pointer);
  return cudaSuccess;
}

int cudaMemcpy(void* target, const void* source, size_t bytes, int) {
  if (is_worth_copying(bytes)) memmove(target, source, bytes);
  return synchronize("cudaMemcpy");
}

int cudaMemcpyAsync(void* target, const void* source, size_t bytes, int, void* stream) {
  if (!is_captured(stream) && is_worth_copying(bytes)) memmove(target, source, bytes);
  return enqueue(COPIES, stream);
}

int cudaMemsetAsync(void* target, int value, size_t bytes, void* stream) {
  if (!is_captured(stream) && is_worth_copying(bytes)) memset(target, value, bytes);
  return enqueue(COPIES, stream);
}

// ---- The runtime: streams and events. All work is done at once, so there is never anything to wait for.

int cudaStreamCreateWithPriority(void** stream, unsigned, int) { return new_handle(stream); }
int cudaStreamCreateWithFlags(void** stream, unsigned) { return new_handle(stream); }
int cudaEventCreateWithFlags(void** event, unsigned) { return new_handle(event); }
int cudaEventCreate(void** event) { return new_handle(event); }
int cudaStreamSynchronize(void*) { return synchronize("cudaStreamSynchronize"); }
int cudaDeviceSynchronize() { return synchronize("cudaDeviceSynchronize"); }
int cudaEventSynchronize(void*) { return refuse_during_capture("cudaEventSynchronize"); }
int cudaEventQuery(void*) { return refuse_during_capture("cudaEventQuery"); }

// Inductor times its kernels to choose among them. A long time makes it repeat each only once or twice.
int cudaEventElapsedTime(float* milliseconds, void*, void*) { return answer(milliseconds, 50); }

int cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  return answer(greatest, -5);
}

// ---- The runtime: kernels

int cudaLaunchKernel(void*, Dim3 grid, Dim3 block, void**, size_t, void* stream) { return launch(grid, block, stream); }
int __cudaLaunchKernel(void*, Dim3 grid, Dim3 block, void**, size_t, void* stream) { return launch(grid, block, stream); }
int __cudaGetKernel(const void** kernel, const void* function) { return answer(kernel, function); }

void** __cudaRegisterFatBinary(void*) {
  static void* handle;
  return &handle;
}

int __cudaPushCallConfiguration(Dim3 grid, Dim3 block, size_t shared_bytes, void* stream) {
  pending_launch = {grid, block, shared_bytes, stream};
  return cudaSuccess;
}

int __cudaPopCallConfiguration(Dim3* grid, Dim3* block, size_t* shared_bytes, void** stream) {
  *grid = pending_launch.grid;
  *block = pending_launch.block;
  *shared_bytes = pending_launch.shared_bytes;
  return answer(stream, pending_launch.stream);
}

int cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  memset(attributes, 0, sizeof *attributes);
  attributes->maxThreadsPerBlock = MAX_THREADS_PER_BLOCK;
  attributes->numRegs = 32;
  attributes->ptxVersion = attributes->binaryVersion = card().sm == 89 ? 86 : card().sm;  // sm_89 runs sm_86's code
  return cudaSuccess;
}

int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int, size_t, unsigned) {
  return answer(blocks, 2);
}

// ---- The runtime: graphs

int cudaThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, capture_mode);
  return cudaSuccess;
}

int cudaStreamBeginCapture(void* stream, int) {
  const bool is_default_stream = !stream;
  if (is_default_stream || capture.stream) return fail(cudaErrorStreamCaptureUnsupported);
  capture = {stream, std::this_thread::get_id(), false, capture.id + 1};
  null_counts[CAPTURES]++;
  return cudaSuccess;
}

int cudaStreamEndCapture(void*, void** graph) {
  capture.stream = nullptr;
  *graph = nullptr;
  return capture.is_invalid ? fail(cudaErrorStreamCaptureInvalidated) : new_handle(graph);
}

int cudaStreamIsCapturing(void* stream, int* status) { return answer(status, is_captured(stream)); }

int cudaStreamGetCaptureInfo(
    void* stream, int* status, unsigned long long* id, void** graph, void**, void**, size_t* dependencies) {
  if (id) *id = capture.id;
  if (graph) *graph = &capture;
  if (dependencies) *dependencies = 0;
  return answer(status, is_captured(stream));
}

int cudaGraphGetNodes(void*, void*, size_t* count) { return answer(count, 1); }

int cudaGraphInstantiateWithFlags(void** executable, void*, unsigned long long) {
  null_counts[LIVE_GRAPHS]++;
  return new_handle(executable);
}

// A garbage collection can bring this call about in mid-capture (pytorch/pytorch#161037).
int cudaGraphExecDestroy(void*) {
  null_counts[LIVE_GRAPHS]--;
  return refuse_during_capture("cudaGraphExecDestroy");
}

int cudaGraphLaunch(void*, void*) {
  null_counts[REPLAYS]++;
  return cudaSuccess;
}

// ---- cuBLAS

int cublasCreate_v2(void** handle) { return new_handle(handle); }
int cublasSetStream_v2(void*, void* stream) { return answer(&blas_stream, stream); }

int cublasGemmEx() { return enqueue(MATRIX_CALLS, blas_stream); }
int cublasGemmStridedBatchedEx() { return enqueue(MATRIX_CALLS, blas_stream); }
int cublasSgemm_v2() { return enqueue(MATRIX_CALLS, blas_stream); }
int cublasSgemmEx() { return enqueue(MATRIX_CALLS, blas_stream); }
int cublasSgemmStridedBatched() { return enqueue(MATRIX_CALLS, blas_stream); }
int cublasSgemv_v2() { return enqueue(MATRIX_CALLS, blas_stream); }
int cublasSdot_v2() { return enqueue(MATRIX_CALLS, blas_stream); }
int cublasDotEx() { return enqueue(MATRIX_CALLS, blas_stream); }
int cublasStrsm_v2() { return enqueue(MATRIX_CALLS, blas_stream); }
int cublasStrsmBatched() { return enqueue(MATRIX_CALLS, blas_stream); }

size_t cublasLtGetVersion() { return 130101; }
int cublasLtMatmulDescCreate(void** handle) { return new_handle(handle); }
int cublasLtMatmulPreferenceCreate(void** handle) { return new_handle(handle); }
int cublasLtMatrixLayoutCreate(void** handle) { return new_handle(handle); }

int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int, void*, int* found) {
  return answer(found, 1);
}

int cublasLtMatmul(
    void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, size_t,
    void* stream) {
  return enqueue(MATRIX_CALLS, stream);
}

// ---- The driver, which Triton and Inductor's launcher call

CUresult cuDriverGetVersion(int* version) { return CUresult(answer(version, CUDA_VERSION_SHOWN)); }
CUresult cuDeviceGet(CUdevice* device, int index) { return CUresult(answer(device, index)); }
CUresult cuDeviceGetCount(int* count) { return CUresult(answer(count, 1)); }
CUresult cuCtxGetDevice(CUdevice* device) { return CUresult(answer(device, 0)); }
CUresult cuGetErrorString(CUresult error, const char** text) { return CUresult(answer(text, cudaGetErrorString(error))); }

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  return CUresult(answer(value, device_attribute(attribute)));  // the driver numbers them as the runtime does
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = reinterpret_cast<CUcontext>(16);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return cuCtxGetCurrent(context); }

CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned* flags, int* is_active) {
  *flags = 0;
  return CUresult(answer(is_active, true));
}

CUresult cuModuleLoad(CUmodule* module, const char*) { return CUresult(new_handle(module)); }
CUresult cuModuleLoadData(CUmodule* module, const void*) { return CUresult(new_handle(module)); }
CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char*) { return CUresult(new_handle(function)); }

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction) {
  *value = 0;
  if (attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK) *value = MAX_THREADS_PER_BLOCK;
  if (attribute == CU_FUNC_ATTRIBUTE_NUM_REGS) *value = 32;
  return CUDA_SUCCESS;
}

// Triton asks for each argument's device address, and so refuses a tensor that is on the host.
CUresult cuPointerGetAttribute(void* out, CUpointer_attribute, CUdeviceptr pointer) {
  if (memory_type(reinterpret_cast<void*>(pointer)) == cudaMemoryTypeUnregistered) return CUDA_ERROR_INVALID_VALUE;
  return CUresult(answer(static_cast<CUdeviceptr*>(out), pointer));
}

CUresult cuLaunchKernel(
    CUfunction, unsigned, unsigned grid_y, unsigned grid_z, unsigned, unsigned, unsigned, unsigned, CUstream stream,
    void**, void**) {
  if (grid_y > MAX_GRID_YZ || grid_z > MAX_GRID_YZ) return CUDA_ERROR_INVALID_VALUE;
  return CUresult(enqueue(TRITON_KERNELS, stream));
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction, void**, void**) {
  return CUresult(enqueue(TRITON_KERNELS, config->hStream));
}

}  // extern "C"
