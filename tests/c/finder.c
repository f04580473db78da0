// Calls a model whose one output has a size that depends on data, with each number that it is given.

#include <davit.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **arguments) {
  davit_model *model = davit_open("model.dvm", NULL, 1);
  const davit_entry *entry = davit_entry_at(model, 0);
  printf("from data: %d\n", davit_open_dimension(entry, entry->outputs, 0)->from_data);
  const davit_output output = {NULL, 0, davit_tensor_new(model, entry->outputs->dtype, 0, NULL)};
  for (int n = 1; n < count; n++) {
    int64_t x = atoi(arguments[n]), y[8] = {0};
    const davit_input input = {&x, sizeof x, NULL};
    if (davit_call(entry, &input, 1, &output, 1)) return 1;
    const davit_shape shape = davit_tensor_shape(output.tensor);
    if (davit_tensor_read(output.tensor, y, shape.extents[0] * sizeof *y)) return 1;
    printf("rank %zu, length %zu, second %d\n", shape.rank, shape.extents[0], (int)y[1]);
  }
  davit_tensor_free(output.tensor);
  davit_close(model);
}
