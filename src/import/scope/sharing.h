/* Whether `reshape` or `contiguous` copies can change from call to call: a transposed [3, 4] is
 * copied, and a transposed [1, 4] is not. Such a result gets memory of its own, tied to its source
 * by a condition on the sizes. The tie costs nothing until one of the two is written to. */
#ifndef RUSH_IMPORT_SCOPE_SHARING_H
#define RUSH_IMPORT_SCOPE_SHARING_H

#include "import/scope/scope.h"

/* The binding of `result`, which PyTorch makes as a view of `source` wherever the strides allow.
 * `from` and `to` are their tensor_metas. With `if_dense`, it does so only of a contiguous source.
 */
Binding *sharing_bind(Scope *scope, Binding *source, const json_t *from, Value *result,
                      const json_t *to, bool if_dense);
/* The binding of a result that may share the memory of `source` in a way that is not known. A write
 * to one of the two makes it an error to read the other. */
Binding *sharing_bind_unknown(Builder *b, Binding *source, Value *result, const json_t *to);

/* The condition that two sets of strides put each element of `x` in the same place. */
Value *strides_agree(Builder *b, Value *x, const Size *strides, const Size *others);

/* Before a memory is read: takes what has been written to its source. */
void sharing_pull(Builder *b, Memory *memory);
/* After it is written: passes that on to its source. */
void sharing_push(Builder *b, Memory *memory);

#endif
