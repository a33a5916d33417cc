/* The pieces of torch.export's JSON schema. Every function takes NULL, and JSON of any shape. */
#pragma once

#include "ir/graph.h"

#include <jansson.h>

/* Follows keys through nested objects. NULL if one is absent. */
#define GET(object, ...) json_path(object, (const char *[]){__VA_ARGS__, NULL})
json_t *json_path(const json_t *object, const char *const *keys);
/* Fails only if memory runs out. `json` is NULL if the text is invalid; `error` may be NULL. */
Status json_parse(const char *text, size_t length, json_t **json, json_error_t *error);
/* Empty unless it is a string. */
const char *text_of(const json_t *string);
/* A union is an object with one key. Gives that key, or empty text, and its value. */
const char *union_tag(const json_t *object, const json_t **payload);

/* ---- Tensors ---- */

/* The five kinds of float8 have consecutive codes. Each is given as uint8, for its bits. */
enum { FIRST_FLOAT8_CODE = 29 };
Status dtype_from_code(int64_t code, Dtype *dtype);
/* The dtype, rank and shape of a tensor_meta, with UNKNOWN for a symbolic size. */
Status meta_type(const json_t *meta, Value *type);
bool meta_is_complex(const json_t *meta);
int meta_rank(const json_t *meta);
const json_t *meta_size(const json_t *meta, size_t axis);
const json_t *meta_stride(const json_t *meta, size_t axis);
/* The text of a symbolic size, stride or offset. Empty for a fixed one. */
const char *size_expression(const json_t *size);
/* A size, stride or offset, or if it is symbolic its value at export. UNKNOWN if it had none. */
int64_t size_hint(const json_t *size);
/* True if the elements of two tensors, in row-major order, lie at the same strides. */
bool meta_same_order(const json_t *a, const json_t *b);
/* A tensor's axes from the outermost in memory. False if its elements leave gaps or overlap. */
bool meta_dense_axes(const json_t *meta, int rank, int64_t axes[MAX_RANK]);

/* ---- Arguments: each is one item, or a list of them ---- */

typedef enum ItemKind {
    ITEM_NONE,
    ITEM_TENSOR,
    ITEM_SYMBOL, /* a Python number that the graph computes */
    ITEM_NUMBER,
    ITEM_TEXT,
    ITEM_GRAPH,
    ITEM_OTHER,
} ItemKind;

typedef struct Item {
    ItemKind kind;
    Dtype dtype;      /* of a symbol or number: bool, int64, float64 or complex128 */
    const char *name; /* of a tensor or symbol, and otherwise NULL */
    const json_t *json;
} Item;

bool argument_is_list(const json_t *argument);
size_t argument_count(const json_t *argument);
Item argument_item(const json_t *argument, size_t index);
const json_t *node_argument(const json_t *node, size_t position);
/* The first item at one place among the "inputs" or "outputs" of a graph, or a node's "outputs". */
Item listed_item(const json_t *owner, const char *list, size_t position);

/* Visits each item among the inputs or the outputs of a node or a graph:
 *     for (ItemWalk at = {.list = GET(node, "inputs")}; next_item(&at);) use(at.item); */
typedef struct ItemWalk {
    const json_t *list;
    Item item;
    const char *argument; /* the name of the one that holds the item */
    size_t position, index;
} ItemWalk;
bool next_item(ItemWalk *at);

/* True of an integer that int64 cannot hold, which is kept as a string of its digits. */
bool is_long_integer(const json_t *number);
/* Of a real number, or one part of a complex one. */
double real_of(const json_t *number);
