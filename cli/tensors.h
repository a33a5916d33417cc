/* Between the files that a command names and a method's tensors. */
#pragma once

#include "arrays/npy.h"

/* Each gives one tensor for each of the method's, in its order, and in `arena`. */

/* `arguments` end with NULL: x.npy, name=x.npy or x.npz. Types are converted where that is safe. */
Status read_inputs(const char *const *arguments, const rush_method_info *method, Arena *arena,
                   rush_tensor **inputs);
Status read_expected(const char *path, const rush_method_info *method, Arena *arena,
                     rush_tensor **outputs);
/* For timing: floats are random, and the rest are ones, which suits masks and token ids. */
Status invent_inputs(const rush_method_info *method, Arena *arena, rush_tensor **inputs);

/* Its name, type and shape, and its elements or their range. */
void print_summary(const Array *array);
