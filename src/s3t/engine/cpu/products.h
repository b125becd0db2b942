// Dot products, two terms in each lane: of bf16 where the CPU can, and otherwise of int16 at twice fp32's rate.
//
// An int16 vector is scaled to a length under 2^15, so no product of two overflows. Its rounding error is smaller than
// that of the bf16 in which the result is stored.

#include "vectors.h"

// The two operands of one product
typedef struct { const uint32_t *rows; const float *row_units; const __m512i *panels; const __m512 *units; long pairs; } Term;

#ifdef __AVX512BF16__

enum { SCALED = 0 };

static inline __m512 add_dot(__m512 sum, __m512i left, __m512i right) {
    return _mm512_dpbf16_ps(sum, (__m512bh)left, (__m512bh)right);
}

static inline __m512i interleave(__m512 even, __m512 odd) {
    __m512i order = _mm512_add_epi32(_mm512_mullo_epi32(LANES, _mm512_set1_epi32(0x10001)), _mm512_set1_epi32(16 << 16));
    return _mm512_permutexvar_epi16(order, (__m512i)_mm512_cvtne2ps_pbh(odd, even));
}

#else

enum { SCALED = 1 };

// Through the intrinsic, GCC copies the sum at every step.
static inline __m512 add_dot(__m512 sum, __m512i left, __m512i right) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(left), "v"(right));
    return sum;
}

static inline __m512i interleave(__m512 even, __m512 odd) {
    return _mm512_mask_blend_epi16(0xaaaaaaaa, _mm512_cvtps_epi32(even), _mm512_slli_epi32(_mm512_cvtps_epi32(odd), 16));
}

#endif

static inline __m512 evens(__m512i pairs) { return (__m512)((__v16su)pairs << 16); }

static inline __m512 odds(__m512i pairs) { return (__m512)((__v16su)pairs & 0xffff0000); }

static inline __m512i paired(__m512 even, __m512 odd) { return (__m512i)((__v16su)even >> 16 | (__v16su)odd); }

static inline __m512 squares_of(__m512i pairs) { return evens(pairs) * evens(pairs) + odds(pairs) * odds(pairs); }

// What 1 stands for in a vector with this sum of squares. The floor is for vectors of zeros.
static inline __m512 unit_for(__m512 squares) { return _mm512_sqrt_ps(squares + 1e-37f) * (1.f / 32700); }

static inline __m512i in_units(__m512i pairs, __m512 per_unit) {
    return interleave(evens(pairs) * per_unit, odds(pairs) * per_unit);
}

static inline __m512 from_units(__m512 sum, float left_unit, __m512 right_unit) {
    if (!SCALED) return sum;
    return _mm512_cvtepi32_ps((__m512i)sum) * right_unit * left_unit;
}

// From bf16 to int16, perhaps in place. Returns the unit.
static inline float scale_row(uint32_t *out, const uint32_t *in, long pairs) {
#define WITHIN (pairs - i < 16 ? (1 << (pairs - i)) - 1 : 0xffff)
    __m512 squares = ZERO;
    for (long i = 0; i < pairs; i += 16) squares += squares_of(_mm512_maskz_loadu_epi32(WITHIN, in + i));
    __m512 unit = unit_for(_mm512_set1_ps(_mm512_reduce_add_ps(squares))), per_unit = 1 / unit;
    for (long i = 0; i < pairs; i += 16)
        _mm512_mask_storeu_epi32(out + i, WITHIN, in_units(_mm512_maskz_loadu_epi32(WITHIN, in + i), per_unit));
#undef WITHIN
    return unit[0];
}

// The same for 16 columns, in place.
static inline __m512 scale_columns(__m512i *columns, long pairs, long stride) {
    __m512 squares = ZERO;
    for (long pair = 0; pair < pairs; pair++) squares += squares_of(columns[pair * stride]);
    __m512 unit = unit_for(squares), per_unit = 1 / unit;
    for (long pair = 0; pair < pairs; pair++) columns[pair * stride] = in_units(columns[pair * stride], per_unit);
    return unit;
}
