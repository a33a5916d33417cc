/* Finds the converter of an operator. */
#pragma once

#include "import/graph/converter.h"

/* The row of one table that names `op`, as in "aten.add.Tensor", or NULL. */
const Converter *table_row(const Converter *table, const char *op);
/* The same among all tables. `complex` says that an operand or result is complex. */
const Converter *converter_row(const char *op, bool complex);
/* Numbers every overload that has a row. Sets its name and gives that row, or NULL past the last.
 */
const Converter *converter_at(size_t index, const char **op);

/* These two are chosen by more than a name. The first serves any of the user's own operators. */
extern const Converter custom_converter;
/* The converter of a node that makes or reads a sparse matrix, or NULL. If there is one, the node's
 * sparse result is no longer held against it. */
const Converter *sparse_converter(Call *c);
