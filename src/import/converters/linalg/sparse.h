/* Sparse matrices that a graph builds for its own products, as a graph network does. */
#ifndef RUSH_IMPORT_CONVERTERS_LINALG_SPARSE_H
#define RUSH_IMPORT_CONVERTERS_LINALG_SPARSE_H

#include "import/graph/converter.h"

/* The converter of a node that makes or reads such a matrix, or NULL. If there is one, the node's
 * sparse result is no longer held against it. */
const Converter *sparse_converter(Call *c);

#endif
