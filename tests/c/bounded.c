// Checks the objects of two models with bounded dimensions against plain loops, and prints the first thing that is wrong.

#include "attend.h"
#include "maybe.h"
#include "start.h"

#define CHECK(condition) \
  if (!(condition)) return write_output(#condition, sizeof #condition - 1)

enum { QUERIES = 40, KEYS = 70, FENCE = 4096 };

static float q[QUERIES][4], k[KEYS][4], v[KEYS][4], mixed[QUERIES][4], most[QUERIES], both[QUERIES + KEYS][4];
static attend_state state;
static struct {
  attend_workspace work;
  char fence[FENCE];
} memory;
static size_t extents[3];

static int attend(attend_workspace *work, size_t queries, size_t keys, size_t values) {
  return attend_main(&state, work, *q, queries, *k, keys, *v, values, *mixed, extents, most, extents + 1, *both,
                     extents + 2);
}

static bool is_right(size_t row, size_t keys) {
  float sum = 0, greatest = -1;
  for (size_t key = 0; key < keys; key++) {
    float score = 0;
    for (int n = 0; n < 4; n++) score += q[row][n] * k[key][n];
    score = score < 0 ? -score : score;
    sum += score * v[key][3];
    greatest = score > greatest ? score : greatest;
  }
  return mixed[row][3] == sum && most[row] == greatest;
}

void run(void) {
  for (int n = 0; n < 4 * KEYS; n++) {
    if (n < 4 * QUERIES) q[n / 4][n % 4] = (n * n >> 1 & 7) - 3;
    k[n / 4][n % 4] = (n * 5 >> 2 & 7) - 3;
    v[n / 4][n % 4] = (n * 3 >> 1 & 7) - 3;
  }
  attend_init(&state, &memory.work);
  CHECK(attend(nullptr, 5, 6, 6) == 0 && extents[2] == 11 && both[0][0] == 0);
  CHECK(attend(&memory.work, QUERIES + 1, 1, 1) == attend_OUT_OF_BOUNDS);
  CHECK(attend(&memory.work, 1, -1, -1) == attend_OUT_OF_BOUNDS);
  CHECK(attend(&memory.work, 1, 2, 3) == attend_MISFIT);

  static const size_t sizes[][2] = {{0, 0}, {1, 1}, {0, 3}, {3, 0}, {7, 13}, {QUERIES, KEYS}};
  for (int n = 0; n < 6; n++) {
    const size_t queries = sizes[n][0], keys = sizes[n][1];
    CHECK(attend(&memory.work, queries, keys, keys) == 0);
    CHECK(extents[0] == queries && extents[1] == queries && extents[2] == queries + keys);
    CHECK(!keys || both[queries + keys - 1][3] == k[keys - 1][3]);
    for (size_t row = 0; row < queries; row++) CHECK(is_right(row, keys));
  }
  for (int n = 0; n < FENCE; n++) CHECK(memory.fence[n] == 0);

  static maybe_state other;
  static maybe_workspace work;
  static const uint8_t no = 0, yes = 1;
  static int32_t a[2] = {1, 2}, y[2];
  maybe_init(&other, &work);
  CHECK(maybe_main(&other, &work, &no, a, 2, a, 1, y, extents) == 0 && y[1] == 2);
  CHECK(maybe_main(&other, &work, &yes, a, 2, a, 2, y, extents) == 0 && y[1] == 4);
  CHECK(maybe_main(&other, &work, &yes, a, 2, a, 1, y, extents) == maybe_MISFIT);
  CHECK(maybe_main(&other, &work, &yes, a, 0, a, 0, y, extents) == maybe_OUT_OF_BOUNDS);
  write_output("done", 4);
}
