// Calls a model of one open vector at each length that it is given, within 1 GiB, and prints its peak of memory in kB.

#define _XOPEN_SOURCE 700

#include <davit.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

enum { ROOM = 20000 };

int main(int count, char **arguments) {
  static float x[ROOM], y[ROOM];
  for (int n = 0; n < ROOM; n++) x[n] = 1;
  davit_model *model = davit_open("model.dvm", NULL, 2);
  const davit_entry *entry = davit_entry_at(model, 0);
  const davit_dimension *open = davit_open_dimension(entry, entry->inputs, 0);
  if (davit_open_dimension(entry, entry->inputs, 1) || davit_open_dimension(entry, NULL, 0)) return 1;
  printf("%s from %zu\n", open->name, open->min);

  setrlimit(RLIMIT_AS, &(struct rlimit){1 << 30, 1 << 30});
  for (int n = 1; n < count; n++) {
    size_t length = strtoul(arguments[n], NULL, 10), results;
    const davit_shape shape = {1, &length};
    int failed = davit_output_shape(entry, &shape, 1, 0, &results);
    if (!failed) {
      const davit_input input = {x, length * sizeof *x, NULL};
      const davit_output output = {y, results * sizeof *y, NULL};
      failed = davit_call_shaped(entry, &input, &shape, 1, &output, 1);
    }
    if (failed) puts(davit_error());
    else printf("%zu: %g\n", results, results ? y[results - 1] : 0);
  }

  // The figure of getrusage() would count the parent's memory too.
  FILE *status = fopen("/proc/self/status", "r");
  long peak = 0;
  for (char line[256]; fgets(line, sizeof line, status);) sscanf(line, "VmHWM: %ld", &peak);
  fclose(status);
  printf("%ld\n", peak);
  davit_close(model);
}
