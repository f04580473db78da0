// The widest vectors that an x86 variant is built for.

#pragma once

#include <immintrin.h>

#ifdef __AVX512F__
#define LANES 16
// A step reads four cache lines from L2, which is more than Skylake's own prefetcher keeps up with.
#define PREFETCH_AHEAD 2048
#define INTRINSIC(name) _mm512_##name
typedef __m512i integers;
#else
#define LANES 8
#define INTRINSIC(name) _mm256_##name
typedef __m256i integers;
#endif

#include "vectors.h"
