/* Where PyTorch's result is NaN or infinite, the HTP's is some number. So a float node that has
 * such operands gives the model one more output, their least, and the run fails if that is too low.
 */
#pragma once

#include "emit/emitter.h"

enum { MOST_WATCHES = 2 }; /* for one node, or one output */

/* Called once the node has been written. */
void watch_node(OnnxEmitter *e);
/* A mask that leaves the partition has saturated too. */
void watch_output(OnnxEmitter *e, const rush_value *output);
