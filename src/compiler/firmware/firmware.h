/* Writes a method as C for a microcontroller. README.md has the terms. */
#pragma once

#include "ops/ops.h"
#include "runtime/program.h"

#include <inttypes.h>
#include <setjmp.h>

/* What the firmware may need before its steps, in that order. */
typedef enum FirmwareNeed {
    NEEDS_MATHEMATICS = 1,
    NEEDS_ROUNDING = 2,
    NEEDS_SORTING = 4,
    NEEDS_LAYERS = 8,
    NEEDS_PRODUCTS = 16,
    NEEDS_CONVOLUTION = 32,
    NEEDS_DEPTHWISE = 64,
} FirmwareNeed;

/* A kernel may read or write this far past the end of what it wants. */
enum { OVERRUN_BYTES = 16 };

typedef struct FirmwareStore {
    struct FirmwareStore *next; /* of the arena's */
    const char *address;        /* in C */
    size_t bytes, offset;
    size_t first, last; /* the steps that use it */
    bool in_arena, used;
} FirmwareStore;

typedef struct Held {
    FirmwareStore *store;
    Dtype dtype;        /* of its elements, which is not always the value's */
    const Quant *quant; /* with one scale, or NULL */
    View view;
} Held;

/* A position in a tensor, in C. */
typedef struct Subscripts {
    const char *at[MAX_RANK];
} Subscripts;

/* It owns all that is built, so when anything fails it only jumps to `escape`. */
typedef struct Emission {
    Arena arena;
    jmp_buf escape;
    Status failure;
    const Module *module;
    const Method *method;
    const Schedule *schedule;
    const char *prefix, *capitals;
    Held *held;           /* by value id; without a store, until it is */
    const Node **readers; /* by value id: the last */
    const Value **grids;  /* by value id: see ports.c */
    Held *results;        /* for each output of the graph */
    FirmwareStore *stores;
    Text constants, steps;
    size_t step_count, flash_bytes, state_bytes;
    int names, depth;
    unsigned needs;
} Emission;

/* Writes the lines of one node, inside its step. */
typedef void StepWriter(Emission *e, const Node *node);

/* ---- text.c ---- */

_Noreturn void give_up(Emission *e, Status status);
void *must_have(Emission *e, void *allocated);
#define MAKE(e, Type, count) ((Type *)must_have(e, ARENA_NEW(&(e)->arena, Type, count)))
const char *c_text(Emission *e, const char *pattern, ...) PRINTF(2);
void c_line(Emission *e, const char *pattern, ...) PRINTF(2);
/* The line and an opening brace. The end of the step closes whatever is open. */
void c_open(Emission *e, const char *pattern, ...) PRINTF(2);
void c_close_to(Emission *e, int depth);
/* Opens a block that counts to `count`, and gives the counter. */
const char *c_loop(Emission *e, int64_t count);
/* Declares a variable, and gives its name. */
const char *c_variable(Emission *e, const char *type, const char *pattern, ...) PRINTF(3);
const char *c_real(Emission *e, double number, Dtype dtype);
/* A name from the model, as a literal that is safe even inside a comment. */
const char *c_string(Emission *e, const char *name);
/* Defines an array in flash, and gives its name. It holds `data` as any store would. */
const char *c_array(Emission *e, Dtype dtype, const void *data, int64_t count);
void step_open(Emission *e, const char *title);
void step_close(Emission *e);

/* ---- values.c ---- */

/* NULL for a dtype that firmware lacks. */
const char *c_element_type(Dtype dtype);
/* What is taken off each integer of this dtype. */
int32_t held_offset(Dtype dtype);
/* The type that a value's elements are computed in, and the suffix of C's functions for it. */
const char *c_type(const Value *value);
const char *c_suffix(Emission *e, const Value *value);

FirmwareStore *store_create(Emission *e, int64_t bytes);
/* A pointer to memory for this step alone. */
const char *c_scratch(Emission *e, const char *type, int64_t bytes);
/* Dense, with that axis innermost. */
View view_with_last(const Value *value, int axis);
bool has_view(const Value *value, const Held *held, const View *view);
bool held_alike(const Held *a, const Held *b);
/* New memory for a value, as its type has it or as `like` does. */
Held hold_anew(Emission *e, const Value *value, View view, const Held *like);
/* A constant is defined, and a result gets its memory, when it is first asked for. */
const Held *held_of(Emission *e, const Value *value);
/* In the arena, under those strides: where it is, or in a copy that the step makes. */
Held hold_as(Emission *e, const Value *value, View view, const Held *like);

/* To its first element; and one element as it is stored, which may be assigned to. */
const char *c_pointer(Emission *e, const Held *held);
const char *c_stored(Emission *e, const Held *held, int rank, const Subscripts *at);
/* The element that the value stands for. Its axes are the last of the `rank`, and broadcast. */
const char *c_read(Emission *e, const Value *value, int rank, const Subscripts *at);
/* Rounds or casts `term`, which is of the value's c_type. */
void write_held(Emission *e, const Held *to, int rank, const Subscripts *at, const char *term);
void write_element(Emission *e, const Value *value, const Subscripts *at, const char *term);
/* Moves an element between values of one real dtype. The second one's axes broadcast. */
void move_element(Emission *e, const Value *to, const Subscripts *at, const Value *from, int rank,
                  const Subscripts *source);
/* Of a tensor with the shape of `like`. */
void copy_held(Emission *e, const Value *like, const Held *to, const Held *from);
/* Opens a loop for each axis but those whose bits are in `skipped`, in the order of storage. */
Subscripts walk(Emission *e, const Value *value, unsigned skipped);

/* ---- nodes.c ---- */

/* NULL, or why firmware cannot have the node. */
const char *firmware_refusal(const Node *node);
/* Writes a step for it, unless it needs none. */
void write_node(Emission *e, const Node *node);

/* ---- elementwise.c ---- */

const char *refuse_formula(const Node *node);
/* A kind of `unary` or `binary`, on terms of the type of `like`. */
const char *c_apply(Emission *e, const char *kind, const Value *like, const char *a, const char *b);
/* The stored result for each byte of the one operand that is no scalar constant, from -128 on as
 * they are held. NULL unless the node is of that form. */
const void *table_of(Emission *e, const Node *node, const Value **operand);
StepWriter write_formula, write_clamp, write_select, write_convert, write_quantize,
    write_dequantize, write_check;

/* ---- moves.c ---- */

StepWriter write_iota, write_concat, write_pad, write_index, write_gather, write_index_put,
    write_scatter, write_slice_put;
/* Fails the call unless each is from `least` up to `end`. */
void write_index_check(Emission *e, const Value *indices, int64_t least, int64_t end);

/* ---- rows.c ---- */

/* `total` with `x` folded into it, by a kind of `reduce`, `scan`, `pool` or `scatter`. */
const char *c_fold(Emission *e, const char *kind, const Value *like, const char *total,
                   const char *x);
const char *c_fold_start(Emission *e, const char *kind, const Value *like);
StepWriter write_reduce, write_scan, write_sort, write_softmax, write_layer_norm, write_group_norm;

/* ---- layers.c and products.c ---- */

StepWriter write_matmul, write_conv, write_pool, write_resize, write_attention, write_recurrent;
/* False, with nothing written, unless it is a matmul or a conv that the 8-bit kernels take. */
bool write_integer_product(Emission *e, const Node *node);

/* ---- ports.c ---- */

/* A value as a device has it: see rush_part. */
Held held_by_device(const Value *value, FirmwareStore *region, uint64_t offset);
/* Holds the method's inputs and states. `first_part` may be NULL. */
void hold_inputs(Emission *e, const Unit *first_part, const rush_part *part, FirmwareStore *region);
/* Writes the last steps, which leave each output dense and replace the state. */
void hold_outputs(Emission *e);
/* Whether each node from `first` up to `end` needs no more than another way to hold its operand. */
bool only_relabels(const Graph *graph, size_t first, size_t end);
/* The tables of tensors in the header and the source, and the function that resets the state. */
void write_ports(Emission *e, Text *header, Text *source);
