// AVX2 with FMA, or AVX-512.
//
// 16 registers hold 6 rows of 2 vectors, which takes 8 loads for every 12 multiplies. 32 hold 6 rows of 4.

#include "avx.h"

static inline floats multiply_add(floats x, floats y, floats sum) { return __builtin_elementwise_fma(x, y, sum); }

static inline words dot_pairs(shorts x, shorts y) { return (words)INTRINSIC(madd_epi16)((integers)x, (integers)y); }

// No byte of `y` is negative, so nothing saturates.
INLINED shorts davit_dot_pairs(bytes x, bytes y) { return (shorts)INTRINSIC(maddubs_epi16)((integers)y, (integers)x); }

#include "float_tiles.h"
#include "widened_dot.h"
