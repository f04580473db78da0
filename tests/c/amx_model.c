// Carries out AMX's instructions for a program on a machine that lacks them, each when it faults. Link with
// `--wrap=run`. It follows Intel's manual, for registers of the full size, and dies on anything else.

#include <stdint.h>

#include "start.h"

typedef union {
  int32_t i32[16];
  float f32[16];
  uint16_t u16[32];
  int8_t i8[64];
  uint8_t u8[64];
} line;

static line tiles[8][16], configuration;

static void require(bool holds) {
  if (!holds) __asm__ volatile("int3");
}

static void copy(void *to, const void *from) {
  for (int n = 0; n < 64; n++) ((volatile char *)to)[n] = ((const char *)from)[n];
}

static float widen(uint16_t code) { return (union { uint32_t bits; float value; }){(uint32_t)code << 16}.value; }

enum { TDPBF16PS = 0x5c2, TDPBUSD = 0x5e1, TDPBSSD = 0x5e3 };
enum { LDTILECFG = 0x490, STTILECFG = 0x491, TILEZERO = 0x493, TILESTORED = 0x4b2, TILELOADD = 0x4b3 };

static void multiply(int operation, line *sums, const line *a, const line *b) {
  require(sums != a && a != b && b != sums);
  for (int n = 0; n < 16 * 16 * 16; n++) {
    const int row = n / 256, step = n / 16 % 16, column = n % 16;
    for (int part = 0; part < 2 && operation == TDPBF16PS; part++) {
      sums[row].f32[column] += widen(a[row].u16[2 * step + part]) * widen(b[step].u16[2 * column + part]);
    }
    for (int part = 0; part < 4 && operation != TDPBF16PS; part++) {
      const int left = operation == TDPBUSD ? a[row].u8[4 * step + part] : a[row].i8[4 * step + part];
      sums[row].i32[column] += left * b[step].i8[4 * column + part];
    }
  }
}

// Linux saves the registers in an order of its own, after five words.
static void handle(int, void *, long *context) {
  static const int PLACES[16] = {13, 14, 12, 11, 15, 10, 9, 8, 0, 1, 2, 3, 4, 5, 6, 7};
  long *registers = context + 5, base = 0, stride = 0;
  const uint8_t *code = (const uint8_t *)registers[16], *next = code + 5;
  require(code[0] == 0xc4 && (code[1] & 31) == 2);
  const int operation = code[3] << 4 | (code[2] & 3), mode = code[4] >> 6, first = code[4] >> 3 & 7;
  const int third = ~code[2] >> 3 & 7, high_base = ~code[1] >> 2 & 8, high_index = ~code[1] >> 3 & 8;
  int second = code[4] & 7;
  if (mode != 3) {
    if (second == 4) {
      const int index = (*next >> 3 & 7) | high_index;
      stride = index == 4 ? 0 : registers[PLACES[index]] << (*next >> 6);
      second = *next++ & 7;
    }
    const bool is_relative = mode == 0 && second == 5;
    const int bytes = is_relative || mode == 2 ? 4 : mode;
    const long offset = bytes == 4 ? *(const int32_t *)next : bytes ? (int8_t)*next : 0;
    next += bytes;
    base = offset + (is_relative ? (long)next : registers[PLACES[second | high_base]]);
  }
  registers[16] = (long)next;

  if (operation == STTILECFG) return copy((void *)(base + stride), &configuration);
  if (operation == LDTILECFG) copy(&configuration, (void *)(base + stride));
  for (int n = 0; n < 64; n++) {
    require(configuration.u8[n] == (n == 0 ? 1 : n >= 16 && n < 32 && n % 2 == 0 ? 64 : n >= 48 && n < 56 ? 16 : 0));
  }
  static const line ZEROS;
  switch (operation) {
    case TDPBF16PS:
    case TDPBUSD:
    case TDPBSSD: return multiply(operation, tiles[first], tiles[second], tiles[third]);
    case LDTILECFG: return;
  }
  for (int row = 0; row < 16; row++, base += stride) {
    require(operation == TILEZERO || operation == TILELOADD || operation == TILESTORED);
    if (operation == TILESTORED) copy((void *)base, &tiles[first][row]);
    else copy(&tiles[first][row], operation == TILEZERO ? (const void *)&ZEROS : (const void *)base);
  }
}

__attribute__((naked)) static void resume(void) { __asm__("mov $15, %eax; syscall"); }

void __real_run(void);

void __wrap_run(void) {
  enum { SIGACTION = 13, ILLEGAL_INSTRUCTION = 4, WITH_CONTEXT_AND_RESTORER = 0x04000004 };
  const long action[4] = {(long)handle, WITH_CONTEXT_AND_RESTORER, (long)resume, 0};
  long call = SIGACTION;
  register long mask_bytes __asm__("r10") = 8;
  __asm__ volatile("syscall"
                   : "+a"(call)
                   : "D"(ILLEGAL_INSTRUCTION), "S"(action), "d"(0), "r"(mask_bytes)
                   : "rcx", "r11", "memory");
  __real_run();
}
