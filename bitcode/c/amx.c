// AMX: one instruction multiplies 16 rows by 16 columns, over 16 steps of four bytes or two bf16.
//
// A panel is already laid out as the instruction's right side. The rows may lie anywhere, so they are first gathered on
// the stack. A tile whose sums fit the vector registers is left to those.

#define davit_tile_i8 vector_tile_i8
#define davit_tile_u8 vector_tile_u8
#define davit_tile_pairs vector_tile_pairs
#include "bf16.c"
#include "vnni.c"
#undef davit_tile_i8
#undef davit_tile_u8
#undef davit_tile_pairs

// Rows that are a little more than 1 KB apart fall in different sets of L1.
enum { SIDE = 16, BLOCK_STEPS = 256, BLOCK_STRIDE = BLOCK_STEPS + SIDE, MOST_VECTOR_SUMS = 24 };

typedef enum { SIGNED, UNSIGNED, PAIRS } factors;

// Gives all eight registers their full size, unless this thread's have it. Linux must be asked first.
static inline void configure(void) {
  enum { ARCH_PRCTL = 158, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
  const uint64_t widths = 0x0040004000400040, heights = 0x1010101010101010;
  alignas(64) uint64_t wanted[8] = {1, 0, widths, widths, 0, 0, heights, 0}, present[8];
  _tile_storeconfig(present);
  if (!_mm512_cmpneq_epi64_mask(_mm512_load_si512(wanted), _mm512_load_si512(present))) return;
  long call = ARCH_PRCTL;
  __asm__ volatile("syscall" : "+a"(call) : "D"(REQUEST_PERMISSION), "S"(TILE_DATA) : "rcx", "r11", "memory");
  _tile_loadconfig(wanted);
}

// It may write up to a vector past the last element.
static inline void gather(quad *to, const quad *from, index count, index stride) {
  const words lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  index done = 0;
  if (stride == 1) {
    for (; done + SIDE <= count; done += SIDE) *(words *)(to + done) = *(const words *)(from + done);
    const __mmask16 rest = _mm512_cmplt_epi32_mask((integers)lanes, _mm512_set1_epi32((int)(count - done)));
    *(words *)(to + done) = (words)_mm512_maskz_loadu_epi32(rest, from + done);
    return;
  }
  for (; done < count; done++) to[done] = from[done * stride];
}

// Registers 0 to 3 hold the sums of each vector of columns, and 4 the rows. The others take the panel in turns.
#define MULTIPLY(sums, columns)                                   \
  if (sums < vectors) {                                           \
    _tile_loadd(columns, right + sums * SIDE, 4 * right_stride);  \
    if (kind == SIGNED) _tile_dpbssd(sums, 4, columns);           \
    else if (kind == UNSIGNED) _tile_dpbusd(sums, 4, columns);    \
    else _tile_dpbf16ps(sums, 4, columns);                        \
  }

// It gains nothing from constant sizes, so a module has one copy.
__attribute__((noinline)) static void matrix_tile(factors kind, quad *sums, index sums_stride, index accumulate,
                                                  const quad *const *rows, index row_count, const quad *panel,
                                                  index panel_stride, index vectors, index outer_count,
                                                  index outer_stride, index inner_count, index inner_stride,
                                                  const quad *prefetch, index prefetch_stride) {
  alignas(64) quad left[SIDE][BLOCK_STRIDE];
  alignas(64) words square[SIDE][MAX_VECTORS];
  configure();
  _tile_zero(0), _tile_zero(1), _tile_zero(2), _tile_zero(3);
  for (index run = 0, along = 0; run < outer_count;) {
    index steps = 0;
    while (steps < BLOCK_STEPS && run < outer_count) {
      const index count = least(inner_count - along, BLOCK_STEPS - steps);
      for (index r = 0; r < row_count; r++) {
        gather(left[r] + steps, rows[r] + run * outer_stride + along * inner_stride, count, inner_stride);
      }
      steps += count, along += count;
      if (along == inner_count) run++, along = 0;
    }
    for (index r = 0; r < row_count; r++) *(words *)(left[r] + steps) = 0;
    for (index k = 0; k < steps; k += SIDE, panel += SIDE * panel_stride) {
      const quad *right = panel;
      index right_stride = panel_stride;
      // Nothing past the panel's end may be read.
      if (steps - k < SIDE) {
        for (index step = 0; step < SIDE; step++) {
          EACH_VECTOR square[step][v] = k + step < steps ? load_quads(panel + step * panel_stride + v * SIDE) : 0;
        }
        right = (const quad *)square, right_stride = MAX_VECTORS * SIDE;
      }
      _tile_loadd(4, left[0] + k, sizeof *left);
      MULTIPLY(0, 5) MULTIPLY(1, 6) MULTIPLY(2, 7) MULTIPLY(3, 5)
      if (prefetch_stride) {
        EACH(step, SIDE, SIDE) __builtin_prefetch(prefetch + step * prefetch_stride, 0, 2);
        prefetch += SIDE * prefetch_stride;
      }
    }
  }
  _tile_stored(0, square[0] + 0, sizeof *square), _tile_stored(1, square[0] + 1, sizeof *square);
  _tile_stored(2, square[0] + 2, sizeof *square), _tile_stored(3, square[0] + 3, sizeof *square);
  for (index r = 0; r < row_count; r++) {
    EACH_VECTOR {
      words *place = (words *)(sums + r * sums_stride + v * SIDE), own = square[r][v];
      if (accumulate) own = kind == PAIRS ? (words)((floats)own + (floats)*place) : own + *place;
      *place = own;
    }
  }
}

#define SIZES panel_stride, vectors, outer_count, outer_stride, inner_count, inner_stride, prefetch, prefetch_stride
#define EITHER(vector_tile, kind)                                                                                 \
  {                                                                                                               \
    if (row_count <= MAX_ROWS && row_count * vectors <= MOST_VECTOR_SUMS) {                                       \
      return vector_tile(sums, sums_stride, accumulate, rows, row_count, panel, SIZES);                           \
    }                                                                                                             \
    matrix_tile(kind, (quad *)sums, sums_stride, accumulate, (const quad *const *)rows, row_count, panel, SIZES); \
  }

TILE(davit_tile_i8, int32_t, quad, quad) EITHER(vector_tile_i8, SIGNED)
TILE(davit_tile_u8, int32_t, quad, quad) EITHER(vector_tile_u8, UNSIGNED)
TILE(davit_tile_pairs, float, float, quad) EITHER(vector_tile_pairs, PAIRS)
