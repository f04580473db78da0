// The types and loops of every tile. The including file defines LANES, the 32-bit elements in a vector.

#pragma once

#include "library.h"

// In memory, a vector is aligned only as its elements are.
#define VECTOR(Element, lanes) Element __attribute__((ext_vector_type(lanes), aligned(sizeof(Element)), may_alias))
typedef VECTOR(float, LANES) floats;
typedef VECTOR(int32_t, LANES) words;
typedef VECTOR(uint32_t, LANES) bits;
typedef VECTOR(uint16_t, LANES) halves;
typedef VECTOR(int16_t, 2 * LANES) shorts;
typedef VECTOR(int8_t, 4 * LANES) bytes;

#define EACH_ROW EACH(r, MAX_ROWS, row_count)
#define EACH_VECTOR EACH(v, MAX_VECTORS, vectors)

// The empty assembly hides the step from LLVM's strength reduction, which would spend a third of a model's compile time
// on these loops and find nothing better.
#define ADVANCE(variable, step) __asm__("" : "=r"(variable) : "0"(variable + (step)))

// How many bytes ahead the panel is fetched into L1, or 0 to leave that to the processor.
#ifndef PREFETCH_AHEAD
#define PREFETCH_AHEAD 0
#endif

// The body of a TILE whose sums are of type `Vector`. `load` gives a vector of the panel, and `step(a, b, sum)` adds
// the products of an element and such a vector. With constant counts, the sums that remain are registers.
// Earlier sums are added last, so that the error of a long sum grows with the length of a block, not of the whole.
#define TILE_BODY(Vector, load, step)                                                          \
  {                                                                                            \
    Vector tile[MAX_ROWS][MAX_VECTORS] = {};                                                   \
    typeof_unqual(*rows) a[MAX_ROWS] = {};                                                     \
    EACH_ROW a[r] = rows[r];                                                                   \
    index along = 0, runs = outer_count;                                                       \
    do {                                                                                       \
      index steps = inner_count;                                                               \
      do {                                                                                     \
        Vector b[MAX_VECTORS] = {};                                                            \
        EACH_VECTOR b[v] = load(panel + v * LANES);                                            \
        if (PREFETCH_AHEAD) {                                                                  \
          EACH_VECTOR if (v * LANES * sizeof *panel % 64 == 0) {                               \
            __builtin_prefetch((const char *)(panel + v * LANES) + PREFETCH_AHEAD, 0, 3);      \
          }                                                                                    \
        }                                                                                      \
        EACH_ROW {                                                                             \
          const Vector element = a[r][along];                                                  \
          EACH_VECTOR tile[r][v] = step(element, b[v], tile[r][v]);                            \
        }                                                                                      \
        if (prefetch_stride) {                                                                 \
          /* Into L2: the next block of weights must not push this one out of L1. */           \
          __builtin_prefetch(prefetch, 0, 2);                                                  \
          ADVANCE(prefetch, prefetch_stride);                                                  \
        }                                                                                      \
        ADVANCE(panel, panel_stride);                                                          \
        ADVANCE(along, inner_stride);                                                          \
      } while (--steps);                                                                       \
      along += outer_stride - inner_count * inner_stride;                                      \
    } while (--runs);                                                                          \
    if (accumulate) {                                                                          \
      EACH_ROW EACH_VECTOR tile[r][v] += *(const Vector *)(sums + r * sums_stride + v * LANES); \
    }                                                                                          \
    EACH_ROW EACH_VECTOR *(Vector *)(sums + r * sums_stride + v * LANES) = tile[r][v];         \
  }

static inline floats load_bf16(const uint16_t *from) {
  return (floats)(__builtin_convertvector(*(const halves *)from, bits) << 16);
}

#ifdef __wasm__
// No step meets a denormal, which some machines flush and others are slow on.
static inline floats load_f16(const uint16_t *from) {
  const bits code = __builtin_convertvector(*(const halves *)from, bits), size = (code & 0x7fff) << 13;
  const bits normal = size + (112u << 23), special = size | 255u << 23;
  const bits subnormal = (bits)((floats)(size + (113u << 23)) - 0x1p-14f);
  const words exponent = (words)(size >> 23);
  return (floats)((exponent == 0 ? subnormal : exponent == 31 ? special : normal) | (code & 0x8000) << 16);
}
#else
static inline floats load_f16(const uint16_t *from) {
  typedef VECTOR(_Float16, LANES) narrow;
  return __builtin_convertvector(*(const narrow *)from, floats);
}
#endif
