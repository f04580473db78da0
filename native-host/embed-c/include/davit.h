/* Runs Davit's compiled models (.dvm files). Link with -ldavit.
 *
 * A function that fails returns NULL or -1, and davit_error() then says why.
 *
 * Any number of threads may call one model, and they share one copy of its weights. While a call or
 * davit_tensor_write() writes a tensor, no other thread may use that tensor.
 *
 * A .dvm holds machine code, so loading one is running a program. Its checksums catch damage, not malice. */

#ifndef DAVIT_H
#define DAVIT_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The text of this thread's last failure. It is valid until this thread's next one. */
const char *davit_error(void);

/* Models */

typedef struct davit_model davit_model;

/* Loads a file, which is mapped and so must not be changed in place until the model is closed.
 *
 * `target` is one of the file's targets, a family such as "cpu", or NULL for the best that this machine can run.
 * `threads` share each call on a CPU, the caller's included. 0 stands for all the cores. */
davit_model *davit_open(const char *path, const char *target, size_t threads);

/* The same, from a copy of a file that is in memory. */
davit_model *davit_read(const void *file, size_t bytes, const char *target, size_t threads);

/* Ends the life of the model's entry points too. Its tensors may be freed later. NULL is ignored. */
void davit_close(davit_model *model);

/* The name of the target that was chosen. */
const char *davit_target(const davit_model *model);

/* Signatures */

typedef int davit_dtype;
enum {
  DAVIT_BOOL, /* a byte that holds 0 or 1 */
  DAVIT_I8, DAVIT_I16, DAVIT_I32, DAVIT_I64,
  DAVIT_U8, DAVIT_U16, DAVIT_U32, DAVIT_U64,
  DAVIT_F16, DAVIT_BF16, DAVIT_F32, DAVIT_F64
};

/* An input or an output. */
typedef struct davit_port {
  const char *name;
  /* As the model declares it, such as "2x3xf32". The later fields say how that lies in memory: a complex number is two
   * floats along a further axis, and a float of 8 bits or fewer is its code as a DAVIT_U8. */
  const char *model_type;
  davit_dtype dtype;
  size_t rank;
  /* An open extent is 0 here, and `bytes` is then 0 too. */
  const size_t *shape;
  size_t bytes;
  /* For an input that may be donated, the number of the output that it becomes, and the reverse. Otherwise -1. */
  ptrdiff_t alias;
} davit_port;

/* One function of a model. The model owns it: pass its address on, and never a copy's. */
typedef struct davit_entry {
  const char *name;
  size_t input_count;
  const davit_port *inputs;
  size_t output_count;
  const davit_port *outputs;
} davit_entry;

/* Several entry points share a name if the model was compiled for several shapes. */
size_t davit_entry_count(const davit_model *model);
const davit_entry *davit_entry_at(const davit_model *model, size_t number);

/* The one entry point of this name, which is usually "main". */
const davit_entry *davit_entry_named(const davit_model *model, const char *name);

/* Tensors that stay on the device between calls */

typedef struct davit_tensor davit_tensor;

/* A tensor of zeros, for calls of this model only. */
davit_tensor *davit_tensor_new(const davit_model *model, davit_dtype dtype, size_t rank, const size_t *shape);

/* These copy all of its elements. They return 0 or -1. */
int davit_tensor_write(davit_tensor *tensor, const void *from, size_t bytes);
int davit_tensor_read(const davit_tensor *tensor, void *into, size_t bytes);

/* NULL is ignored. */
void davit_tensor_free(davit_tensor *tensor);

/* Calls */

/* An argument is `tensor` if that is not NULL. Otherwise it is `data`: row-major, and aligned as its elements are. */
typedef struct davit_input {
  const void *data;
  size_t bytes;
  const davit_tensor *tensor;
} davit_input;

typedef struct davit_output {
  void *data;
  size_t bytes;
  davit_tensor *tensor;
} davit_output;

/* Returns 0 or -1. Arguments that do not fit the signature are refused before any is written.
 *
 * To donate an input, pass the same data or tensor for it and for its alias: the call updates it in place. An output
 * that overlaps any other argument is refused. */
int davit_call(const davit_entry *entry, const davit_input *inputs, size_t input_count, const davit_output *outputs,
               size_t output_count);

/* Open shapes */

/* An axis whose extent may differ from call to call. */
typedef struct davit_dimension {
  /* For an input, what the model calls it. For an output, how it follows from those, such as "2*seq". */
  const char *name;
  size_t min, max;
  /* 1 if only a call can tell, as it can how many boxes a detector finds. Such an output must be a tensor, of any shape:
   * the call gives it its own. */
  int from_data;
} davit_dimension;

/* Describes an axis of one of the entry point's own ports. If it is not open, this gives NULL, which is no failure. */
const davit_dimension *davit_open_dimension(const davit_entry *entry, const davit_port *port, size_t axis);

/* That of one input in one call, as it lies in memory. */
typedef struct davit_shape {
  size_t rank;
  const size_t *extents;
} davit_shape;

/* Fills `extents`, which has room for the output's rank, given a shape for each input. It returns 0, or -1 for shapes
 * that a call would refuse. An extent that depends on data is 0. */
int davit_output_shape(const davit_entry *entry, const davit_shape *shapes, size_t input_count, size_t output,
                       size_t *extents);

/* A tensor's shape, valid until the tensor is freed or a call gives it another. NULL has rank 0. */
davit_shape davit_tensor_shape(const davit_tensor *tensor);

/* As davit_call(), with a shape for each input. That is needed if an open input is `data`; a tensor has its own shape.
 * Each output must have exactly the size that davit_output_shape() gives. */
int davit_call_shaped(const davit_entry *entry, const davit_input *inputs, const davit_shape *shapes,
                      size_t input_count, const davit_output *outputs, size_t output_count);

#ifdef __cplusplus
}
#endif

#endif
