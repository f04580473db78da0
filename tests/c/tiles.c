// Uses davit_tiles.h as a program would, and prints a letter for each type whose product, plus a row, is right.

#include <stdint.h>

#include "../../bitcode/include/davit_tiles.h"
#include "start.h"

enum { M = 13, N = 70, K = 301, ROOM = 128 * 304 };

typedef union {
  float f32[ROOM];
  int32_t i32[ROOM];
  uint16_t u16[ROOM];
  int8_t i8[ROOM];
} matrix;

static matrix a, b, left, right, sums, c, bias;

static int value(int n, int seed) { return (n * n / 3 + seed * n) % 5 - 2; }

static void fill(matrix *to, davit_tiles_type type, int seed) {
  static const uint16_t f16[] = {0xc000, 0xbc00, 0, 0x3c00, 0x4000}, bf16[] = {0xc000, 0xbf80, 0, 0x3f80, 0x4000};
  for (int n = 0; n < ROOM; n++) {
    const int x = value(n, seed);
    if (type == DAVIT_TILES_F32) to->f32[n] = x;
    else if (type == DAVIT_TILES_I8) to->i8[n] = x * 60;
    else to->u16[n] = (type == DAVIT_TILES_F16 ? f16 : bf16)[x + 2];
  }
}

static int is_right(davit_tiles_type type) {
  const int is_whole = type == DAVIT_TILES_I8;
  const davit_tiles_shape product = {M, N, K}, tile = davit_tiles_query(type);
  fill(&a, type, 1), fill(&b, type, 2);
  for (int j = 0; j < N; j++) is_whole ? (void)(bias.i32[j] = j) : (void)(bias.f32[j] = j);
  davit_tiles_pack_left(type, &left, &a, K + 1, product);
  davit_tiles_pack_right(type, &right, &b, N + 2, product);
  davit_tiles_mmt4d(type, &sums, 0, &left, &right, product);
  davit_tiles_mmt4d(type, &sums, 1, &left, &right, product);
  davit_tiles_unpack(&c, N + 3, &sums, product);
  davit_tiles_elementwise(is_whole ? DAVIT_TILES_ADD_I32 : DAVIT_TILES_ADD_F32, &c, N + 3, &c, N + 3, &bias, 0, M, N);
  for (int n = 0; n < M * N; n++) {
    const int i = n / N, j = n % N, at = i * (N + 3) + j;
    int sum = 0;
    for (int k = 0; k < K; k++) sum += 2 * value(i * (K + 1) + k, 1) * value(k * (N + 2) + j, 2);
    if (is_whole ? c.i32[at] != sum * 3600 + j : c.f32[at] != sum + j) return 0;
  }
  return tile.rows > 1 && tile.columns > 1 && tile.depth == (is_whole ? 4 : 1);
}

void run(void) {
  for (int type = DAVIT_TILES_F32; type <= DAVIT_TILES_I8; type++) write_output(is_right(type) ? &"fhbi"[type] : "-", 1);
}
