/* The archive's symbolic sizes, strides and offsets, as numbers of the graph. */
#pragma once

#include "import/scope/scope.h"

/* Gives a symbol such as "s77" its value. Others are found among the sizes of tensors in scope. */
void symbol_bind(Scope *scope, const char *symbol, Value *value);
/* False if it is not understood, or has a symbol that nothing in scope gives a value. */
bool symbolic_size(Scope *scope, const json_t *json, Size *size);
/* The strides that PyTorch's tensor has in this call. False likewise. */
bool symbolic_strides(Scope *scope, const json_t *meta, int rank, Size strides[MAX_RANK]);
