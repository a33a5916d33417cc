/* Where PyTorch would keep a tensor's elements, for the operators that ask. */
#pragma once

#include "import/scope/scope.h"

enum { CONTIGUOUS_FORMAT = 1 }; /* the archive's code for torch.contiguous_format */

/* A view of the binding's whole memory, whose row-major order is that of PyTorch's storage. `start`
 * is the storage offset of its first element. Fails if the memory has gaps. */
Value *storage_view(Scope *scope, Binding *binding, Size *start);
/* Tensor.storage_offset() of a name. */
Size storage_offset(Scope *scope, const char *name);

/* The binding of `result`, which PyTorch makes as a view of `source` wherever the strides allow.
 * `from` and `to` are their tensor_metas. With `if_dense`, the source must be contiguous. */
Binding *storage_share(Scope *scope, Binding *source, const json_t *from, Value *result,
                       const json_t *to, bool if_dense);
