"""Real values on the simulated card.

Each operation first runs PyTorch's CUDA host code, which checks its arguments and allocates its outputs. Its CPU kernel
then fills those outputs in, since "device" memory is host memory. Triton's kernels have no CPU twin, so nothing is
compiled in this mode.
"""

from functools import cache

import torch
from torch.nn.attention.bias import CausalBias
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from tests.simulated_gpu import attention

aten = torch.ops.aten
CPU = torch.device("cpu")

NO_ARITHMETIC = {
    aten.empty,
    aten.empty_like,
    aten.empty_strided,
    aten.new_empty,
    aten.new_empty_strided,
    aten.set_,
    aten.resize_,
    aten._unsafe_view,
    aten.record_stream,
    aten.is_pinned,
    aten.detach_,
    aten.lift_fresh,
    aten._local_scalar_dense,
}
# A GPU accumulates these in fp32. A CPU's 16-bit kernels for them are slow, or give their statistics in 16 bits.
IN_FLOAT32 = {
    aten.mm,
    aten.addmm,
    aten.addmm_,
    aten.bmm,
    aten.baddbmm,
    aten.convolution,
    aten.native_layer_norm,
    aten.native_layer_norm_backward,
}
# Their CPU kernels lack an option, or keep another buffer for the backward pass.
REPLACEMENTS = {
    aten._softmax: lambda logits, dim, half_to_float: logits.float().softmax(dim),
    aten._log_softmax: lambda logits, dim, half_to_float: logits.float().log_softmax(dim),
    aten.histc: lambda inputs, *options: torch.histc(inputs.float(), *options),
    aten.log_sigmoid_forward: lambda inputs: aten.log_sigmoid_forward(inputs)[:1],
    aten.log_sigmoid_backward: lambda gradient, inputs, buffer: gradient * (-inputs).sigmoid(),
}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
DATA_DEPENDENT = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


class RealValues(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if not _computes_on_card(operation, args, kwargs):
            return operation(*args, **kwargs)
        host_args = _mapped(_on_host, args)
        host_kwargs = {name: _mapped(_on_host, value) for name, value in kwargs.items() if name != "pin_memory"}
        is_in_place = operation._schema.is_mutable

        if _reads_values_back(operation, args):
            # Its host code would take the size of its output from a kernel that did nothing.
            torch.cuda.current_stream().synchronize()  # as that code does, and as a capture forbids
            results = _compute(operation, host_args, host_kwargs)
            return args[0] if is_in_place else _mapped(_on_card, results)

        outputs = operation(*args, **kwargs)
        fills_outputs = not is_in_place or operation.overloadpacket in IN_FLOAT32
        host_outputs = [_on_host(each) for each in _flat(outputs)] if fills_outputs else []

        def kernel():
            results = _flat(_compute(operation, host_args, host_kwargs))
            for output, result in zip(host_outputs, results, strict=False):
                if torch.is_tensor(output) and torch.is_tensor(result) and output.numel():
                    output.copy_(result)

        if Graph.recording is not None and torch.cuda.is_current_stream_capturing():
            Graph.recording.append(kernel)
        else:
            kernel()
        return outputs


class Graph(torch.cuda.CUDAGraph):
    """Keeps addresses and no tensors, so a replay reads stale pointers and baked-in scalars as a real graph would."""

    recording = None

    def capture_begin(self, *args, **kwargs):
        super().capture_begin(*args, **kwargs)
        self.kernels = Graph.recording = []

    def capture_end(self):
        Graph.recording = None
        super().capture_end()

    def replay(self):
        super().replay()
        with _disable_current_modes(), torch.no_grad():
            for kernel in self.kernels:
                kernel()


def switch_on():
    """For the rest of the process, in this thread and in autograd's."""

    def new_causal_bias(cls, *_):
        with _disable_current_modes():  # a subclass of Tensor can't be made under a dispatch mode
            return torch.Tensor.__new__(cls)

    CausalBias.__new__ = new_causal_bias
    torch.cuda.CUDAGraph = Graph
    RealValues().__enter__()


def _computes_on_card(operation, args, kwargs):
    if not _has_arithmetic(operation):
        return False
    places = [each.device if torch.is_tensor(each) else each for each in _flat([*args, *kwargs.values()])]
    device_types = {each.type for each in places if isinstance(each, torch.device)}
    return "cuda" in device_types and "meta" not in device_types


@cache
def _has_arithmetic(operation):
    is_view = operation.is_view or torch.Tag.inplace_view in operation.tags
    return not is_view and operation.overloadpacket not in NO_ARITHMETIC


def _reads_values_back(operation, args):
    if operation.overloadpacket in INDEXING:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    if operation.overloadpacket in (aten.masked_scatter_backward, aten.prod):
        return True
    return not DATA_DEPENDENT.isdisjoint(operation.tags)


def _compute(operation, args, kwargs):
    family = operation.overloadpacket
    if family in attention.KERNELS:
        names = [each.name for each in operation._schema.arguments]
        return attention.KERNELS[family](**dict(zip(names, args, strict=False)), **kwargs)
    if family in IN_FLOAT32:
        args = _mapped(_in_float32, args)
    return REPLACEMENTS.get(family, operation)(*args, **kwargs)


def _flat(nested):
    """Operators take and return only lists and tuples, and torch's pytree would double the time that each one takes."""
    return [leaf for each in nested for leaf in _flat(each)] if isinstance(nested, list | tuple) else [nested]


def _mapped(function, nested):
    if isinstance(nested, list | tuple):
        items = [_mapped(function, each) for each in nested]
        return items if isinstance(nested, list) else tuple(items)
    return function(nested)


def _on_host(argument):
    """For a tensor on the card, a CPU tensor at the same address, which doesn't own that memory."""
    if isinstance(argument, torch.Tensor) and argument.is_cuda:
        if not argument.numel():
            return torch.empty(argument.shape, dtype=argument.dtype, device=CPU)
        storage = argument.untyped_storage()
        alias = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), CPU, storage.nbytes())
        empty = torch.empty(0, dtype=argument.dtype, device=CPU)
        return empty.set_(alias, argument.storage_offset(), argument.shape, argument.stride())
    if isinstance(argument, torch.device) and argument.type == "cuda":
        return CPU
    if isinstance(argument, torch.Generator) and argument.device.type == "cuda":
        return torch.Generator().manual_seed(argument.initial_seed() + argument.get_offset())
    return argument


def _on_card(result):
    return result.cuda() if torch.is_tensor(result) else result


def _in_float32(argument):
    is_half = torch.is_tensor(argument) and argument.dtype in (torch.float16, torch.bfloat16)
    return argument.float() if is_half else argument
