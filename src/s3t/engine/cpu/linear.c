// A linear layer whose weights are packed once, with a low-rank term added in the same sweep.

#include "products.h"

enum { PANEL = 64, VECTORS = PANEL / 16, ROWS = 6, BLOCK_BYTES = 700 * 1024 };

// From inner x columns to panels of 64 columns, each [pair of inner indices][column]. `units` has one for each column.
void pack(__m512i *packed, __m512 *units, const bf16 *matrix, long columns, long inner) {
    long pairs = (inner + 1) / 2;
    for (long panel = 0; panel < columns / PANEL; panel++, packed += pairs * VECTORS) {
        for (long pair = 0; pair < pairs; pair++) EACH(v, VECTORS) {
            const bf16 *even = matrix + 2 * pair * columns + panel * PANEL + 16 * v;
            _mm_prefetch(even + PANEL, _MM_HINT_T1), _mm_prefetch(even + PANEL + columns, _MM_HINT_T1);
            packed[pair * VECTORS + v] = paired(load(even), 2 * pair + 1 < inner ? load(even + columns) : ZERO);
        }
        if (SCALED) EACH(v, VECTORS) units[panel * VECTORS + v] = scale_columns(packed + v, pairs, VECTORS);
    }
}

// The same from columns x pairs.
void pack_transposed(__m512i *packed, __m512 *units, const uint32_t *matrix, long columns, long inner) {
    long pairs = (inner + 1) / 2;
    for (long panel = 0; panel < columns / PANEL; panel++, packed += pairs * VECTORS) {
        for (long pair = 0; pair < pairs; pair++)
            EACH(v, VECTORS) packed[pair * VECTORS + v] = strided(matrix + (panel * PANEL + 16 * v) * pairs + pair, pairs);
        if (SCALED) EACH(v, VECTORS) units[panel * VECTORS + v] = scale_columns(packed + v, pairs, VECTORS);
    }
}

void scale_rows(uint32_t *out, float *units, const uint32_t *matrix, long rows, long inner) {
#pragma omp parallel for if (rows > 16)
    for (long row = 0; row < rows; row++) units[row] = scale_row(out + row * inner / 2, matrix + row * inner / 2, inner / 2);
}

typedef struct { bf16 *out; const bf16 *bias, *mask; Term main, low_rank; long columns; } Product;

#define EACH_SUM EACH(r, count) EACH(v, VECTORS)

// Inlined with a constant count, so that the sums stay in registers.
static inline __attribute__((always_inline)) void add_term(__m512 sum[ROWS][VECTORS], int count, const Term *t, long row,
                                                           long panel, const __m512i *next) {
    const long pairs = t->pairs;
    const uint32_t *x = t->rows + row * pairs;
    const __m512i *weights = t->panels + panel * pairs * VECTORS;
    __m512 dots[ROWS][VECTORS];
    if (!pairs) return;
    EACH_SUM dots[r][v] = SCALED ? ZERO : sum[r][v];
    for (long pair = 0; pair < pairs; pair++) {
        if (SCALED) _mm_prefetch(next + pair, _MM_HINT_T1);
        EACH_SUM dots[r][v] = add_dot(dots[r][v], weights[pair * VECTORS + v], _mm512_set1_epi32(x[r * pairs + pair]));
    }
    if (SCALED) EACH_SUM sum[r][v] += from_units(dots[r][v], t->row_units[row + r], t->units[panel * VECTORS + v]);
    else EACH_SUM sum[r][v] = dots[r][v];
}

static inline __attribute__((always_inline)) void tile(const Product *p, long row, long panel, int count,
                                                       const __m512i *next) {
    __m512 sum[ROWS][VECTORS];
    long corner = row * p->columns + panel * PANEL;
    EACH_SUM sum[r][v] = ZERO;
    add_term(sum, count, &p->low_rank, row, panel, next);
    if (p->mask) EACH_SUM sum[r][v] *= load(p->mask + corner + r * p->columns + 16 * v);
    if (p->bias) EACH_SUM sum[r][v] += load(p->bias + panel * PANEL + 16 * v);
    add_term(sum, count, &p->main, row, panel, next);
    EACH_SUM store(p->out + corner + r * p->columns + 16 * v, sum[r][v]);
}

// out = main + bias + mask * low_rank
void linear(bf16 *out, const Term *main, const bf16 *bias, const Term *low_rank, const bf16 *mask, long rows, long columns) {
    const Product p = {out, bias, mask, *main, *low_rank, columns};
    // int16 outruns memory, so each panel meets as many rows as the cache holds, while the next is fetched by quarters.
    const long height = ROWS * (SCALED ? BLOCK_BYTES / (4 * ROWS * main->pairs) + 1 : 16);
#pragma omp parallel for collapse(2) schedule(guided)
    for (long block = 0; block < rows; block += height)
        for (long panel = 0; panel < columns / PANEL; panel++) {
            long row = block, end = block + height < rows ? block + height : rows;
            const __m512i *next = main->panels + (panel + 1) * PANEL % columns / 16 * main->pairs;
            for (; row + ROWS <= end; row += ROWS) tile(&p, row, panel, ROWS, next + (row - block) / ROWS % 4 * main->pairs);
            for (; row + 2 <= end; row += 2) tile(&p, row, panel, 2, next);
            if (row < end) tile(&p, row, panel, 1, next);
        }
}
