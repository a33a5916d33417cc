/* Matches the arrays of a file with a method's tensors. */
#pragma once

#include "arrays/npy.h"

/* A method's inputs, or its outputs. */
typedef struct Slots {
    const char *noun;
    const rush_tensor_info *const *infos;
    size_t count;
} Slots;

/* The slot of that name, or that numpy.savez means by it; otherwise one past the last. */
size_t slots_find(Slots slots, const char *name);
/* Gives the tensor of one array for each slot, in their order. */
Status slots_fill(Arrays arrays, Slots slots, Arena *arena, rush_tensor **tensors);
/* Gives a tensor the input's dtype, where that is safe. */
Status input_convert(rush_tensor *tensor, const rush_tensor_info *info, Arena *arena);
