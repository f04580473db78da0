// Treats a model as the program around it may: forks, and changes its floating-point mode.

#define _POSIX_C_SOURCE 200809L
#include <davit.h>
#include <dirent.h>
#include <fenv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { COUNT = 1 << 20 };
static float x[COUNT], first[COUNT], y[COUNT];

static int agrees(const davit_model *model) {
  memset(y, 0xff, sizeof y);
  const int failed = davit_call(davit_entry_at(model, 0), &(davit_input){x, sizeof x, NULL}, 1, &(davit_output){y, sizeof y, NULL}, 1);
  return !failed && !memcmp(y, first, sizeof y);
}

static int threads(void) {
  int count = -2;
  DIR *tasks = opendir("/proc/self/task");
  while (readdir(tasks)) count++;
  closedir(tasks);
  return count;
}

static void in_child(const char *what, davit_model *model, int calls, int opens) {
  fflush(stdout);
  if (fork() == 0) {
    alarm(60);
    davit_model *other = opens ? davit_open("model.dvm", NULL, 4) : NULL;
    if (calls) printf("agrees %d, ", agrees(model));
    printf("threads %d, ", threads());
    davit_close(model);
    if (opens) printf("other agrees %d, ", agrees(other));
    davit_close(other);
    exit(0);
  }
  int status;
  wait(&status);
  printf("%s: status %d\n", what, status);
}

int main(void) {
  // Half of the products are denormal, and the others inexact.
  for (int n = 0; n < COUNT; n++) x[n] = n % 2 ? 1e-20f : 1.1f;
  davit_model *model = davit_open("model.dvm", NULL, 4);
  agrees(model);
  memcpy(first, y, sizeof y);
  printf("denormal %d\n", first[1] > 0);
  in_child("closing", model, 0, 0);
  in_child("calling", model, 1, 0);
  in_child("opening another", model, 1, 1);

  fesetround(FE_UPWARD);
#ifdef __x86_64__
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#endif
  davit_model *later = davit_open("model.dvm", NULL, 4);
  for (int call = 0; call < 4; call++) printf("%d%d ", agrees(model), agrees(later));
  printf("mode kept %d\n", fegetround() == FE_UPWARD && (volatile float){1.0f} + 1e-20f > 1.0f);
  davit_close(later);
  davit_close(model);
}
