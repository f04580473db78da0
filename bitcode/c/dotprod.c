// AArch64 with the dot product of signed bytes.

#include <arm_neon.h>

#define LANES 4
#include "vectors.h"

static inline words dot(words a, words b, words sum) {
  return (words)vdotq_s32((int32x4_t)sum, (int8x16_t)a, (int8x16_t)b);
}

INLINED words davit_dot_quads(words x, words y, words sum) { return dot(y, x, sum); }

#define NATIVE_TILE davit_tile_i8
#define FLIPPED_TILE davit_tile_u8
#include "byte_tiles.h"
