// A linear layer whose weights are packed once, with a low-rank term added in the same sweep.

#include "vectors.h"

enum { PANEL = 64, VECTORS = PANEL / 16, ROWS = 6, BLOCK = 16 * ROWS };

// From columns x inner to panels of 64 columns, each [pair of inner indices][column].
void pack(__m512i *packed, const uint32_t *matrix, long columns, long inner) {
    long pairs = inner / 2;
    for (long panel = 0; panel < columns / PANEL; panel++)
        for (long pair = 0; pair < pairs; pair++)
            EACH(v, VECTORS) *packed++ = strided(matrix + (panel * PANEL + 16 * v) * pairs + pair, pairs);
}

typedef struct {
    bf16 *out;
    const uint32_t *x, *low_rank;
    const __m512i *weights, *up;
    const bf16 *bias, *mask;
    long columns, pairs, rank_pairs;
} Product;

// Inlined with a constant count, so that the sums stay in registers.
static inline __attribute__((always_inline)) void add_product(__m512 sum[ROWS][VECTORS], int count, const uint32_t *x,
                                                              const __m512i *panel, long pairs) {
    for (long pair = 0; pair < pairs; pair++) EACH(r, count) {
        __m512bh factor = (__m512bh)_mm512_set1_epi32(x[r * pairs + pair]);
        EACH(v, VECTORS) sum[r][v] = _mm512_dpbf16_ps(sum[r][v], (__m512bh)panel[pair * VECTORS + v], factor);
    }
}

static inline __attribute__((always_inline)) void tile(const Product *p, long row, long panel, int count) {
    __m512 sum[ROWS][VECTORS];
    long corner = row * p->columns + panel * PANEL;
    EACH(r, count) EACH(v, VECTORS) sum[r][v] = ZERO;
    add_product(sum, count, p->low_rank + row * p->rank_pairs, p->up + panel * p->rank_pairs * VECTORS, p->rank_pairs);
    if (p->mask) EACH(r, count) EACH(v, VECTORS) sum[r][v] *= load(p->mask + corner + r * p->columns + 16 * v);
    if (p->bias) EACH(r, count) EACH(v, VECTORS) sum[r][v] += load(p->bias + panel * PANEL + 16 * v);
    add_product(sum, count, p->x + row * p->pairs, p->weights + panel * p->pairs * VECTORS, p->pairs);
    EACH(r, count) EACH(v, VECTORS) store(p->out + corner + r * p->columns + 16 * v, sum[r][v]);
}

// out = x weights + bias + mask * (low_rank up'), where `up` is columns x rank and `scratch` is as large.
void linear(bf16 *out, const uint32_t *x, const __m512i *weights, const bf16 *bias, const uint32_t *low_rank,
            const uint32_t *up, const bf16 *mask, __m512i *scratch, long rows, long inner, long columns, long rank) {
    pack(scratch, up, columns, rank);
    const Product p = {out, x, low_rank, weights, scratch, bias, mask, columns, inner / 2, rank / 2};
#pragma omp parallel for collapse(2) schedule(guided)
    for (long block = 0; block < rows; block += BLOCK)
        for (long panel = 0; panel < columns / PANEL; panel++) {
            long row = block, end = block + BLOCK < rows ? block + BLOCK : rows;
            for (; row + ROWS <= end; row += ROWS) tile(&p, row, panel, ROWS);
            for (; row + 2 <= end; row += 2) tile(&p, row, panel, 2);
            if (row < end) tile(&p, row, panel, 1);
        }
}
