// AVX-512 with products of bf16, two to a lane. The instruction takes denormals for zero.

#include "avx.h"

static inline floats load_pairs(const quad *from) { return *(const floats *)from; }

static inline floats dot_halves(floats a, floats b, floats sum) {
  return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
}

TILE(davit_tile_pairs, float, float, quad) TILE_BODY(floats, load_pairs, dot_halves)
