/* Finds the converter of an operator. */
#ifndef RUSH_IMPORT_GRAPH_REGISTRY_H
#define RUSH_IMPORT_GRAPH_REGISTRY_H

#include "import/graph/converter.h"

#define TABLE(name) extern const Converter name##_converters[];
#include "import/converters/tables.def"
#undef TABLE

/* Serves any operator that is among ImportOptions.custom_ops. */
extern const Converter custom_converter;

/* The row that names `op`, as in "aten.add.Tensor", or NULL. `complex` says that an operand or
 * result is complex. */
const Converter *converter_row(const char *op, bool complex);

#endif
