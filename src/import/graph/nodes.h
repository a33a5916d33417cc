/* Converts the nodes of a graph. */
#pragma once

#include "import/scope/scope.h"

/* The scope's inputs are bound. A node that cannot run joins its problems, and its results get
 * stand-ins, so only a lack of memory is left in the builder's status. */
void convert_nodes(Scope *scope);
