/* Everything about a core operator, in one place. Passes ask it, and keep no lists of their own. */
#ifndef RUSH_IR_OP_H
#define RUSH_IR_OP_H

#include "base/memory.h"
#include "ir/type.h"

typedef rush_attr Attr;
typedef rush_graph Graph;
typedef rush_node Node;
typedef rush_origin Origin;
typedef rush_value Value;

typedef enum AttrType {
    ATTR_INT,
    ATTR_INTS,
    ATTR_SIZE, /* an integer that may be computed */
    ATTR_SIZES,
    ATTR_REAL,
    ATTR_REALS,
    ATTR_TEXT,
    ATTR_GRAPH,
} AttrType;

static inline rush_attr_kind attr_storage(AttrType type) {
    if (type <= ATTR_SIZES)
        return RUSH_ATTR_INTS;
    if (type <= ATTR_REALS)
        return RUSH_ATTR_REALS;
    return type == ATTR_TEXT ? RUSH_ATTR_TEXT : RUSH_ATTR_GRAPH;
}

typedef struct AttrSpec {
    const char *name;
    AttrType type;
} AttrSpec;

enum OpFlags {
    /* Each output element depends on the same element of each broadcast input. */
    OP_ELEMENTWISE = 1 << 0,
    /* Best with channels innermost, wherever its input comes from: conv, pool, resize. */
    OP_CHANNELS_LAST = 1 << 1,
    /* As good in any layout, so an output of the same rank keeps its input's. */
    OP_ANY_LAYOUT = 1 << 2,
    /* Output 0 is input 0 with some elements replaced, and may be given the same memory. */
    OP_OVERWRITES = 1 << 3,
    /* Never folded or merged with a twin: random, custom. */
    OP_IMPURE = 1 << 4,
    /* Kept though nothing reads its outputs: check. */
    OP_EFFECT = 1 << 5,
    /* What follows it cannot be planned until it has run, so the runtime runs it, not a backend.
     * Its reference kernel sets the shapes of its outputs, and takes their data from the arena. */
    OP_DYNAMIC = 1 << 6,
    /* Costs far more than reading its operands: conv, matmul, attention. */
    OP_HEAVY = 1 << 7,
    /* Its operands and outputs cannot have quantized types. */
    OP_NO_QUANT = 1 << 8,
    /* Its output is a size: size, item. */
    OP_SIZE = 1 << 9,
};

/* The arguments of a reference kernel: dense host tensors, never quantized. */
typedef struct Evaluation {
    const Tensor *const *in; /* NULL where the node's input is */
    Tensor *const *out;
    Arena *arena;                            /* for temporaries */
    const rush_custom_op *const *custom_ops; /* ends with NULL; may be NULL */
    uint64_t *random_state;
} Evaluation;

#define ANY_COUNT SIZE_MAX

typedef struct rush_op {
    const char *name;
    unsigned flags;
    /* How many input slots and outputs a node has. Equal, except for lists. */
    size_t min_inputs, max_inputs, min_outputs, max_outputs;
    uint32_t optional_inputs; /* bit i: slot i may be NULL */
    uint32_t index_inputs;    /* bit i: slot i indexes input 0; the first does so along `axis` */
    const AttrSpec *attrs;    /* ends with a NULL name; drives the verifier, printer and file */

    /* Sets the dtype, rank and shape of out[0 .. output_count), or says why the node is invalid.
     * Only the counts above and the attributes' types have been checked, and the node may come
     * from a damaged file: whatever `infer` passes, the kernels may rely on. Input sizes may be
     * UNKNOWN; it is called again, for each plan, when they are not. It sees a quantized operand
     * through real_dtype. Its messages do not name the node. */
    Status (*infer)(const Node *node, Value *out);
    /* View operators only: see rush_host.view. */
    bool (*view)(const Node *node, const View *input, View *output);
    /* NULL for a view, which is evaluated through `view`, and for `size`, `cond` and `while`. */
    Status (*reference)(const Node *node, const Evaluation *e);
} Op;

#endif
