// Whole matrices: packing, products and unpacking. The tiles that these call are the machine's own.

#define LANES 16
#include "vectors.h"

// Does `part(offset, size)` for parts that make up `count` elements, fewer than 128. Each size is a literal.
#define IN_PARTS(count, part)                                       \
  PART(count, part, 64) PART(count, part, 32) PART(count, part, 16) \
  PART(count, part, 8) PART(count, part, 4) PART(count, part, 2) PART(count, part, 1)
#define PART(count, part, size) \
  if ((count) & size) part((count) & -2 * size, size);

#define COPY(offset, size) __builtin_memcpy_inline(line + (offset), source + (offset), size * sizeof *line)
#define CLEAR(offset, size) __builtin_memset_inline(line + count + (offset), 0, size * sizeof *line)

// Fetches the `bytes` of a later step. The processor does not follow a stride that soon leaves the page.
INLINED static inline void prefetch_ahead(const void *step, index bytes, index stride) {
  enum { FAR = 1024, STEPS_AHEAD = 12, LINE = 64 };
  if (stride < FAR) return;
  const char *later = (const char *)step + STEPS_AHEAD * stride;
  EACH(line, 4, (bytes + LINE - 1) / LINE) __builtin_prefetch(later + line * LINE, 0, 2);
  if (stride % LINE) __builtin_prefetch(later + bytes - 1, 0, 2);
}

// Packs the whole groups of four steps of a whole panel of bytes, if its lines or its steps are contiguous. Gives how
// many steps that was.
INLINED static inline index pack_quads(void *to, const void *from, index lines, index line_stride, index depth,
                                       index depth_stride) {
  typedef VECTOR(uint8_t, 4) bytes;
  typedef uint32_t loose_words __attribute__((ext_vector_type(4), aligned(1), may_alias));
  const bool across = line_stride == 1 && lines % 4 == 0;
  if (!across && depth_stride != 1) return 0;
  uint8_t *place = to;
  for (index k = 0; k + 4 <= depth; k += 4) {
    for (index n = 0; n < lines; n += across ? 4 : 1, place += across ? 16 : 4) {
      const uint8_t *source = (const uint8_t *)from + n * line_stride + k * depth_stride;
      if (across) {
        loose_words quads = 0;
        EACH(d, 4, 4) {
          quads |= __builtin_convertvector(*(const bytes *)(source + d * depth_stride), loose_words) << 8 * d;
        }
        *(loose_words *)place = quads;
      } else {
        *(bytes *)place = *(const bytes *)source;
      }
    }
  }
  return depth / 4 * 4;
}

#define DEFINE_PACK(name, Element)                                                                                 \
  INLINED static inline void name##_panel(Element *line, const Element *source, index count, index line_stride,    \
                                          index depth, index depth_stride, index tile_lines, index tile_depth) {   \
    if (line_stride == 1 && tile_depth == 1) {                                                                     \
      for (index steps = depth; steps; steps--) {                                                                  \
        prefetch_ahead(source, count * sizeof *source, depth_stride * sizeof *source);                             \
        IN_PARTS(count, COPY)                                                                                      \
        IN_PARTS(tile_lines - count, CLEAR)                                                                        \
        ADVANCE(line, tile_lines);                                                                                 \
        ADVANCE(source, depth_stride);                                                                             \
      }                                                                                                            \
      return;                                                                                                      \
    }                                                                                                              \
    const bool in_quads = sizeof(Element) == 1 && tile_depth == 4 && count == tile_lines;                          \
    const index done = in_quads ? pack_quads(line, source, count, line_stride, depth, depth_stride) : 0;           \
    line += done * tile_lines;                                                                                     \
    for (index k = done; k < depth; k += tile_depth) {                                                             \
      for (index n = 0; n < tile_lines; n++) {                                                                     \
        for (index d = k; d < k + tile_depth; d++) {                                                               \
          *line++ = n < count && d < depth ? source[n * line_stride + d * depth_stride] : 0;                       \
        }                                                                                                          \
      }                                                                                                            \
    }                                                                                                              \
  }                                                                                                                \
                                                                                                                   \
  /* The last panel has a call of its own, so that the count of lines in each is a constant. */                    \
  PACK(name, Element) {                                                                                            \
    const index size = (depth + tile_depth - 1) / tile_depth * tile_depth * tile_lines, rest = lines % tile_lines; \
    for (index whole = lines / tile_lines; whole; whole--, to += size, from += tile_lines * line_stride) {         \
      name##_panel(to, from, tile_lines, line_stride, depth, depth_stride, tile_lines, tile_depth);                \
    }                                                                                                              \
    if (rest) name##_panel(to, from, rest, line_stride, depth, depth_stride, tile_lines, tile_depth);              \
  }

DEFINE_PACK(davit_pack_8, uint8_t)
DEFINE_PACK(davit_pack_16, uint16_t)
DEFINE_PACK(davit_pack_32, uint32_t)

void davit_unpack_32(uint32_t *to, index row_stride, const uint32_t *from, index rows, index columns,
                     const tile_sizes *tile) {
  const index height = tile->rows, width = tile->columns;
  for (index top = 0; top < rows; top += height) {
    for (index left = 0; left < columns; left += width, from += height * width) {
      for (index r = 0; r < least(height, rows - top); r++) {
        uint32_t *line = to + (top + r) * row_stride + left;
        const uint32_t *source = from + r * width;
        IN_PARTS(least(width, columns - left), COPY)
      }
    }
  }
}

// A block of the left factor, as floats, takes at most 12 KB of L1.
enum { BLOCK_STEPS = 256 };

// The sums of one block of the depth are added to those of all the column tiles before the next block is begun.
// `block` gives the left factor's block as the tile reads it, given where it starts and how many elements it has.
#define MMT4D_BODY(routine, block)                                                                             \
  {                                                                                                            \
    const index height = tile->rows, width = tile->columns, vectors = width / tile->lanes;                     \
    if (!depth_tiles && !accumulate) davit_clear(sums, row_tiles * column_tiles * height * width * 4);         \
    for (index i = 0; i < row_tiles; i++) {                                                                    \
      for (index k = 0; k < depth_tiles; k += BLOCK_STEPS) {                                                   \
        const index steps = least(BLOCK_STEPS, depth_tiles - k);                                               \
        auto const start = block(left + (i * depth_tiles + k) * height, steps * height);                       \
        typeof_unqual(start) rows[MAX_ROWS];                                                                   \
        EACH(r, MAX_ROWS, height) rows[r] = start + r;                                                         \
        for (index j = 0; j < column_tiles; j++) {                                                             \
          auto const panel = right + (j * depth_tiles + k) * width;                                            \
          routine(sums + (i * column_tiles + j) * height * width, width, accumulate || k, rows, height, panel, \
                  width, vectors, 1, 0, steps, height, panel, 0);                                              \
        }                                                                                                      \
      }                                                                                                        \
    }                                                                                                          \
  }

INLINED static inline const float *widen(float *to, const uint16_t *from, index count, bool is_brain) {
  for (index n = 0; n < count; n += LANES) {
    uint16_t last[LANES] = {};
    const uint16_t *source = from + n;
    if (count - n < LANES) {
      for (index lane = 0; lane < count - n; lane++) last[lane] = source[lane];
      source = last;
    }
    *(floats *)(to + n) = is_brain ? load_bf16(source) : load_f16(source);
  }
  return to;
}

#define IN_PLACE(start, count) (start)
#define FROM_F16(start, count) widen(wide, start, count, false)
#define FROM_BF16(start, count) widen(wide, start, count, true)

MMT4D(davit_mmt4d_f32, float, float) MMT4D_BODY(davit_tile_f32, IN_PLACE)
MMT4D(davit_mmt4d_i8, int32_t, quad) MMT4D_BODY(davit_tile_i8, IN_PLACE)

MMT4D(davit_mmt4d_f16, float, uint16_t) {
  float wide[BLOCK_STEPS * MAX_ROWS];
  MMT4D_BODY(davit_tile_f16, FROM_F16)
}

MMT4D(davit_mmt4d_bf16, float, uint16_t) {
  float wide[BLOCK_STEPS * MAX_ROWS];
  MMT4D_BODY(davit_tile_bf16, FROM_BF16)
}
