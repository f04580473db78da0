// Davit's matrix microkernels, as a C library that calls no other, has no state, and allocates nothing.
//
// A product takes three steps: pack each factor, multiply, and unpack. A factor that is used again is packed once.
// Matrices are row-major, strides count elements, and no count is negative. Packed data suits only the build of the
// library that packed it.

#ifndef DAVIT_TILES_H
#define DAVIT_TILES_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

// The type of both factors. The sums are float, or int32_t for bytes, whose products are exact.
typedef enum { DAVIT_TILES_F32, DAVIT_TILES_F16, DAVIT_TILES_BF16, DAVIT_TILES_I8 } davit_tiles_type;

// The tile of this build. Packing rounds each extent of a product up to a multiple of the tile's.
typedef struct {
  ptrdiff_t rows, columns, depth;
} davit_tiles_shape;

davit_tiles_shape davit_tiles_query(davit_tiles_type type);

// Packs the `rows` by `depth` left factor of a product, and its `depth` by `columns` right one. `to` holds the rounded
// extents, and is aligned to 4 bytes at least.
void davit_tiles_pack_left(davit_tiles_type type, void *to, const void *from, ptrdiff_t stride, davit_tiles_shape product);
void davit_tiles_pack_right(davit_tiles_type type, void *to, const void *from, ptrdiff_t stride, davit_tiles_shape product);

// Multiplies packed factors into tiles of sums, or adds to those if `accumulate` is not 0. `sums` holds the rounded rows
// times the rounded columns.
void davit_tiles_mmt4d(davit_tiles_type type, void *sums, int accumulate, const void *left, const void *right,
                       davit_tiles_shape product);

// Writes tiles of sums as a `rows` by `columns` matrix.
void davit_tiles_unpack(void *to, ptrdiff_t stride, const void *sums, davit_tiles_shape product);

// `to = x op y` on `rows` by `columns` elements. A stride of 0 repeats a row, and `to` may be `x` or `y`. Integers wrap,
// and NaN propagates.
typedef enum {
  DAVIT_TILES_ADD_F32,
  DAVIT_TILES_SUBTRACT_F32,
  DAVIT_TILES_MULTIPLY_F32,
  DAVIT_TILES_DIVIDE_F32,
  DAVIT_TILES_MAXIMUM_F32,
  DAVIT_TILES_MINIMUM_F32,
  DAVIT_TILES_ADD_I32,
  DAVIT_TILES_SUBTRACT_I32,
  DAVIT_TILES_MULTIPLY_I32,
} davit_tiles_op;

void davit_tiles_elementwise(davit_tiles_op op, void *to, ptrdiff_t to_stride, const void *x, ptrdiff_t x_stride,
                             const void *y, ptrdiff_t y_stride, ptrdiff_t rows, ptrdiff_t columns);

#ifdef __cplusplus
}
#endif

#endif
