// The microkernels. Each has no state, calls no other library, and takes every size as an argument.
//
// Strides count elements. The routines that take a tile's sizes are always inlined, and are quick only where those
// sizes are constants.

#pragma once

#include <stddef.h>
#include <stdint.h>

// As wide as a pointer, and as the compiler's own index.
typedef ptrdiff_t index;

// Four bytes of consecutive steps of the depth, the first in the low bits.
typedef int32_t quad __attribute__((may_alias));

#define INLINED __attribute__((always_inline))

static inline index least(index x, index y) { return x < y ? x : y; }

// The tiles of bytes and of pairs take 16 rows with AMX.
enum { MAX_ROWS = 12, MAX_VECTORS = 4 };

// Unrolled here, to its limit, with a test around each turn. Once inlined with a constant count, the tests fold away.
#define EACH(name, limit, count) \
  _Pragma("clang loop unroll(full)") for (index name = 0; name < limit; name++) if (name < count)

// The tile routine: strided rows of A times a packed panel of B.
//
//   sums[r * sums_stride + j] (+)= Σ rows[r][o * outer_stride + i * inner_stride] * panel[k * panel_stride + j]
//
// for r < row_count and j < vectors * lanes, over o < outer_count and i < inner_count, with k = o * inner_count + i.
// No count is 0. Step k prefetches prefetch[k * prefetch_stride], unless that stride is 0.
#define TILE(name, Sum, Left, Right)                                                                              \
  INLINED void name(Sum *sums, index sums_stride, index accumulate, const Left *const *rows, index row_count,     \
                    const Right *panel, index panel_stride, index vectors, index outer_count, index outer_stride, \
                    index inner_count, index inner_stride, const Right *prefetch, index prefetch_stride)

TILE(davit_tile_f32, float, float, float);
// The panel is widened in registers.
TILE(davit_tile_f16, float, float, uint16_t);
TILE(davit_tile_bf16, float, float, uint16_t);
// Each step sums four products, exactly but for the wrapping of the sums. The bytes of A are signed, or else unsigned.
TILE(davit_tile_i8, int32_t, quad, quad);
TILE(davit_tile_u8, int32_t, quad, quad);
// Each element of both sides holds two bf16. Only machines with an instruction for them have this one.
TILE(davit_tile_pairs, float, float, quad);

typedef struct {
  index rows, columns, depth, lanes;
} tile_sizes;

// The tile for factors of `factor_bytes` each, on a machine with this many vector registers.
INLINED void davit_query_tile_sizes(tile_sizes *sizes, index factor_bytes, index registers);

// Rearranges `lines` by `depth` elements as [lines / tile_lines][depth / tile_depth][tile_lines][tile_depth], with
// zeros that fill the last tiles. A line is a row of the left factor or a column of the right, and tile_lines < 128.
#define PACK(name, Element)                                                                        \
  INLINED void name(Element *to, const Element *from, index lines, index line_stride, index depth, \
                    index depth_stride, index tile_lines, index tile_depth)

PACK(davit_pack_8, uint8_t);
PACK(davit_pack_16, uint16_t);
PACK(davit_pack_32, uint32_t);

// The product of two packed factors, as [row_tiles][column_tiles][tile.rows][tile.columns].
#define MMT4D(name, Sum, Factor)                                                                           \
  INLINED void name(Sum *sums, index accumulate, const Factor *left, const Factor *right, index row_tiles, \
                    index column_tiles, index depth_tiles, const tile_sizes *tile)

MMT4D(davit_mmt4d_f32, float, float);
MMT4D(davit_mmt4d_f16, float, uint16_t);
MMT4D(davit_mmt4d_bf16, float, uint16_t);
MMT4D(davit_mmt4d_i8, int32_t, quad);

// Takes `rows` by `columns` sums out of such a product.
INLINED void davit_unpack_32(uint32_t *to, index row_stride, const uint32_t *from, index rows, index columns,
                             const tile_sizes *tile);

// Elementwise, on a tile of sums or any other `rows` by `columns`. A stride of 0 repeats a row, and `to` may be `x` or
// `y`. Integers wrap, and NaN propagates.
#define ELEMENTWISE(name, Element)                                                                                    \
  INLINED void name(Element *to, index to_stride, const Element *x, index x_stride, const Element *y, index y_stride, \
                    index rows, index columns)

ELEMENTWISE(davit_add_f32, float);
ELEMENTWISE(davit_subtract_f32, float);
ELEMENTWISE(davit_multiply_f32, float);
ELEMENTWISE(davit_divide_f32, float);
ELEMENTWISE(davit_maximum_f32, float);
ELEMENTWISE(davit_minimum_f32, float);
ELEMENTWISE(davit_add_i32, uint32_t);
ELEMENTWISE(davit_subtract_i32, uint32_t);
ELEMENTWISE(davit_multiply_i32, uint32_t);

// What other code takes from libc and the C compiler's support library.
void davit_copy(void *to, const void *from, index bytes);
void davit_clear(void *to, index bytes);
int64_t davit_quotient_i64(int64_t x, int64_t y);
uint64_t davit_quotient_u64(uint64_t x, uint64_t y);
double davit_i64_to_f64(int64_t x);
double davit_u64_to_f64(uint64_t x);
float davit_i64_to_f32(int64_t x);
float davit_u64_to_f32(uint64_t x);
int64_t davit_f64_to_i64(double x);
uint64_t davit_f64_to_u64(double x);
