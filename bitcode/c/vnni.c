// AVX-VNNI, or AVX-512 with VNNI: unsigned bytes times signed ones. This form of the instruction does not saturate.

#include "avx.h"

static inline words dot(words a, words b, words sum) {
  return (words)INTRINSIC(dpbusd_epi32)((integers)sum, (integers)a, (integers)b);
}

// No byte of `y` is negative.
INLINED words davit_dot_quads(words x, words y, words sum) { return dot(y, x, sum); }

#define NATIVE_TILE davit_tile_u8
#define FLIPPED_TILE davit_tile_i8
#include "byte_tiles.h"
