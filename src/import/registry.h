/* Finds the converter of an operator. */
#ifndef RUSH_IMPORT_REGISTRY_H
#define RUSH_IMPORT_REGISTRY_H

#include "import/converter.h"

#define TABLE(name) extern const Converter name##_converters[];
#include "import/converters/tables.def"
#undef TABLE

/* Serves any operator that is among ImportOptions.custom_ops. */
extern const Converter custom_converter;

typedef struct Match {
    const Converter *row; /* NULL if there is none */
    const char *written;  /* the argument that takes the result, if the operator works in place */
    bool copies;          /* the `_copy` form of a view */
} Match;

/* `op` is as in "aten.add_.Tensor". `complex` says that an operand or result is complex. */
Match converter_find(const char *op, bool complex);
/* The row that names `op` itself, or NULL. */
const Converter *converter_row(const char *op, bool complex);

#endif
