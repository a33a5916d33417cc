/* For the converters of operators that hold graphs. Their arguments have positions, not names. */
#pragma once

#include "import/graph/converter.h"

typedef struct Items {
    Item *items;
    size_t count;
} Items;

/* The items of the arguments from `first` on, with lists spelled out. */
Items items_from(Call *c, size_t first);
/* The scope of the graph in an argument, which takes `input_count` inputs. Close it in any case. */
bool open_inner(Call *c, Builder *b, size_t position, size_t input_count, Scope *inner);

/* The operands of a node and its graphs. Those after the first `carried` that are constants are not
 * passed: each graph has them as constants of its own, which backends can pack. */
typedef struct Passed {
    Value **values;
    size_t count, carried;
} Passed;

bool is_passed(const Passed *operands, size_t i);
Passed read_operands(Call *c, size_t first, size_t carried);
/* Starts a graph of a node. Gives the graph's own value for each operand, or NULL after a failure.
 */
Value **begin_graph(Call *c, Builder *b, const Passed *operands);
Graph *end_graph(Call *c, Builder *b);
/* Converts the graph in an argument, which may not write to its inputs. */
void call_graph(Call *c, Builder *b, size_t position, Inputs inputs, Value **outputs,
                size_t output_count);
Graph *build_inner(Call *c, size_t position, const Passed *operands, size_t output_count);
/* The node's last outputs are the call's results. It has `count` in all. */
Value *give_outputs(Call *c, const Op *op, Inputs inputs, Attrs attrs, size_t count);
/* `first`, unless it is NULL, and then the operands that are passed. */
Inputs node_inputs(Call *c, Value *first, const Passed *operands);
