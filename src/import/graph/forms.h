/* The overloads that are another in a different dress: `add_`, `add.out`, `_foreach_add` and
 * `view_copy`. An overload's name does not say which it stands for (`max.out` is `max.other`, and
 * `pow_.Scalar` is `pow.Tensor_Scalar`), so a table that is derived from PyTorch's schemas does. */
#pragma once

#include "import/graph/converter.h"

/* `op` is as in "aten.add_.Tensor". Gives the converter of a form whose functional overload has a
 * row, or else NULL. */
const Converter *form_converter(const char *op, bool complex);

/* True if `op` has no converter, but what run_decompositions() makes of it has. */
bool decomposing_helps(const char *op);
