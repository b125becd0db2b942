// A linear layer from float32 to float32 that multiplies in int16, of which AVX2 does twice as many in a cycle.

#include <immintrin.h>
#include <math.h>
#include <stdint.h>

// A tile of the output is ROWS x PANEL. Its sums take 12 of the 16 vector registers.
enum { PANEL = 16, VECTORS = PANEL / 8, ROWS = 6, BLOCK_BYTES = 192 * 1024, FEWEST_TILES = 6 };

// The dot product of two vectors of this length still fits in an int32.
#define SCALED_LENGTH 46000.0f

#define EACH(i, count) _Pragma("GCC unroll 8") for (int i = 0; i < count; i++)

// Scale each row of `matrix` to whole numbers. `units` gets what 1 is worth in each row.
void round_rows(int16_t *rounded, float *units, const float *matrix, long rows, long width) {
#pragma omp parallel for if (rows > 16)
    for (long row = 0; row < rows; row++) {
        const float *values = matrix + row * width;
        __m256 squares = _mm256_setzero_ps(), peaks = _mm256_setzero_ps();
        for (long i = 0; i < width; i += 8) {
            __m256 squared = _mm256_loadu_ps(values + i) * _mm256_loadu_ps(values + i);
            squares += squared;
            peaks = _mm256_max_ps(peaks, squared);
        }
        float sum = 0, peak = 1e-30f;
        EACH(lane, 8) {
            sum += squares[lane];
            peak = fmaxf(peak, peaks[lane]);
        }
        float for_length = sqrtf(sum) / SCALED_LENGTH, for_peak = sqrtf(peak) / INT16_MAX;
        units[row] = for_peak > for_length ? for_peak : for_length;  // NaN stays NaN

        float scale = 1 / units[row];
        for (long i = 0; i < width; i += 8) {
            __m256i whole = _mm256_cvtps_epi32(_mm256_loadu_ps(values + i) * scale);
            __m128i narrow = _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1));
            _mm_storeu_si128((__m128i *)(rounded + row * width + i), narrow);
        }
    }
}

typedef struct {
    float *out;              // rows x columns
    const int32_t *input;    // rows x pairs, each two neighbouring int16
    const float *row_units;
    const __m256i *weights;  // panels x pairs x PANEL
    const float *column_units, *bias;
    long pairs, columns;
} Product;

// Inlined with a constant count of rows, so that the sums stay in registers.
static inline __attribute__((always_inline)) void tile(const Product *p, long row, long panel, int count) {
    const long pairs = p->pairs;
    const int32_t *input = p->input + row * pairs;
    const __m256i *weights = p->weights + panel * pairs * VECTORS;
    __m256i sums[ROWS][VECTORS];
    EACH(r, count) EACH(v, VECTORS) sums[r][v] = _mm256_setzero_si256();
    for (long pair = 0; pair < pairs; pair++) EACH(r, count) EACH(v, VECTORS) {
        __m256i products = _mm256_madd_epi16(weights[pair * VECTORS + v], _mm256_set1_epi32(input[r * pairs + pair]));
        // Written in C, the additions are reordered, and the compiler runs out of registers.
        __asm__("vpaddd %1, %0, %0" : "+x"(sums[r][v]) : "x"(products));
    }
    EACH(r, count) EACH(v, VECTORS) {
        long column = panel * PANEL + 8 * v;
        __m256 units = p->row_units[row + r] * _mm256_loadu_ps(p->column_units + column);
        __m256 result = _mm256_cvtepi32_ps(sums[r][v]) * units + _mm256_loadu_ps(p->bias + column);
        _mm256_storeu_ps(p->out + (row + r) * p->columns + column, result);
    }
}

void linear(float *out, const int32_t *input, const float *row_units, const __m256i *weights, const float *column_units,
            const float *bias, long rows, long width, long columns) {
    const Product product = {out, input, row_units, weights, column_units, bias, width / 2, columns};
    // A block's rows stay in the cache for every panel. Each block reads all the weights, so none is very short.
    const long tiles_that_fit = BLOCK_BYTES / (2 * ROWS * width) + 1;
    const long block_rows = ROWS * (tiles_that_fit > FEWEST_TILES ? tiles_that_fit : FEWEST_TILES);
#pragma omp parallel for collapse(2) schedule(guided)
    for (long block = 0; block < rows; block += block_rows)
        for (long panel = 0; panel < columns / PANEL; panel++) {
            long row = block, end = block + block_rows < rows ? block + block_rows : rows;
            for (; row + ROWS <= end; row += ROWS) tile(&product, row, panel, ROWS);
            for (; row + 2 <= end; row += 2) tile(&product, row, panel, 2);
            if (row < end) tile(&product, row, panel, 1);
        }
}
