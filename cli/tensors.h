/* Between the files that a command names and a method's tensors. */
#pragma once

#include "arrays/npy.h"
#include "job.h"

/* Whether there are operands after the model, and none is named as a NumPy file or is a pipe. */
bool names_no_arrays(const Job *job);

/* Each gives one tensor for each of the method's, in its order. */

/* From x.npy, name=x.npy, x.npz, pictures and sounds. Types are converted where that is safe. */
Status read_inputs(Job *job, rush_tensor **inputs);
Status read_expected(Job *job, rush_tensor **outputs);
/* For timing: floats are random, and the rest are ones, which suits masks and token ids. */
Status invent_inputs(const rush_method_info *method, Arena *arena, rush_tensor **inputs);

/* Its name, type and shape, and its elements or their range. */
void print_summary(const Array *array);
