// The functions of davit_tiles.h. Each calls a microkernel with constant sizes of tile, which is what makes it quick.

#include "../include/davit_tiles.h"
#include "library.h"

#if defined __AVX512F__ || defined __aarch64__
enum { REGISTERS = 32 };
#else
enum { REGISTERS = 16 };
#endif

INLINED static inline tile_sizes tile_for(index factor_bytes) {
  tile_sizes tile;
  davit_query_tile_sizes(&tile, factor_bytes, REGISTERS);
  return tile;
}

static inline index count(index extent, index tile) { return (extent + tile - 1) / tile; }

davit_tiles_shape davit_tiles_query(davit_tiles_type type) {
  const tile_sizes tile = tile_for(type == DAVIT_TILES_I8 ? 1 : 4);
  return (davit_tiles_shape){tile.rows, tile.columns, tile.depth};
}

INLINED static inline void pack(davit_tiles_type type, void *to, const void *from, index lines, index line_stride,
                                index depth, index depth_stride, index tile_lines) {
  if (type == DAVIT_TILES_F32) {
    davit_pack_32(to, from, lines, line_stride, depth, depth_stride, tile_lines, tile_for(4).depth);
  } else if (type == DAVIT_TILES_I8) {
    davit_pack_8(to, from, lines, line_stride, depth, depth_stride, tile_lines, tile_for(1).depth);
  } else {
    davit_pack_16(to, from, lines, line_stride, depth, depth_stride, tile_lines, tile_for(2).depth);
  }
}

void davit_tiles_pack_left(davit_tiles_type type, void *to, const void *from, index stride, davit_tiles_shape product) {
  pack(type, to, from, product.rows, stride, product.depth, 1, tile_for(4).rows);
}

void davit_tiles_pack_right(davit_tiles_type type, void *to, const void *from, index stride, davit_tiles_shape product) {
  pack(type, to, from, product.columns, 1, product.depth, stride, tile_for(4).columns);
}

#define MULTIPLY(routine, factor_bytes)                                                                   \
  {                                                                                                       \
    const tile_sizes tile = tile_for(factor_bytes);                                                       \
    routine(sums, accumulate, left, right, count(product.rows, tile.rows),                                \
            count(product.columns, tile.columns), count(product.depth, tile.depth), &tile);               \
    return;                                                                                               \
  }

void davit_tiles_mmt4d(davit_tiles_type type, void *sums, int accumulate, const void *left, const void *right,
                       davit_tiles_shape product) {
  switch (type) {
    case DAVIT_TILES_F32: MULTIPLY(davit_mmt4d_f32, 4)
    case DAVIT_TILES_F16: MULTIPLY(davit_mmt4d_f16, 2)
    case DAVIT_TILES_BF16: MULTIPLY(davit_mmt4d_bf16, 2)
    case DAVIT_TILES_I8: MULTIPLY(davit_mmt4d_i8, 1)
  }
}

void davit_tiles_unpack(void *to, index stride, const void *sums, davit_tiles_shape product) {
  const tile_sizes tile = tile_for(4);
  davit_unpack_32(to, stride, sums, product.rows, product.columns, &tile);
}

#define APPLY(op, routine) \
  case op: routine(to, to_stride, x, x_stride, y, y_stride, rows, columns); return;

void davit_tiles_elementwise(davit_tiles_op op, void *to, index to_stride, const void *x, index x_stride, const void *y,
                             index y_stride, index rows, index columns) {
  switch (op) {
    APPLY(DAVIT_TILES_ADD_F32, davit_add_f32)
    APPLY(DAVIT_TILES_SUBTRACT_F32, davit_subtract_f32)
    APPLY(DAVIT_TILES_MULTIPLY_F32, davit_multiply_f32)
    APPLY(DAVIT_TILES_DIVIDE_F32, davit_divide_f32)
    APPLY(DAVIT_TILES_MAXIMUM_F32, davit_maximum_f32)
    APPLY(DAVIT_TILES_MINIMUM_F32, davit_minimum_f32)
    APPLY(DAVIT_TILES_ADD_I32, davit_add_i32)
    APPLY(DAVIT_TILES_SUBTRACT_I32, davit_subtract_i32)
    APPLY(DAVIT_TILES_MULTIPLY_I32, davit_multiply_i32)
  }
}
