/* Properties of every core operator, on seeded random nodes. Most of those are invalid, as a
 * damaged file's would be: the sanitizers see to it that whatever `infer` passes, the kernel
 * survives. */
#include "ir/builder.h"
#include "ir/cache.h"
#include "ops/element.h"
#include "ops/ops.h"
#include "ops/rotated.h"

#include <math.h>
#include <setjmp.h>
#include <stdlib.h>

#include <cmocka.h>

enum { MOST = 8, MAX_TEST_ELEMENTS = 2000, WANTED = 150, TRIES = 1000000 };

typedef struct Trial {
    uint64_t seed;
    Arena arena;
    Graph graph;
    Builder b;
    Value *inputs[MOST], *outputs[MOST];
    Tensor in[MOST];
} Trial;

static int64_t below(Trial *t, int64_t limit) {
    t->seed = t->seed * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)(t->seed >> 33) % limit;
}

#define ONE_OF(t, array) (array)[below(t, COUNT_OF(array))]

static int64_t random_int(Trial *t) {
    static const int64_t odd[] = {-1,        -2,           5,         INT32_MAX,
                                  INT32_MIN, MAX_ELEMENTS, INT64_MAX, INT64_MIN};
    static const int64_t usual[] = {0, 0, 1, 1, 1, 1, 1, 2, 2, 3};
    return below(t, 12) ? ONE_OF(t, usual) : ONE_OF(t, odd);
}

static double random_real(Trial *t) {
    static const double odd[] = {NAN, INFINITY, -INFINITY, 1e30, -1e30, 1e-300};
    return below(t, 12) ? (double)below(t, 12) / 4 - 0.5 : ONE_OF(t, odd);
}

static const char *random_text(Trial *t, const Op *op, const char *attr) {
    static const struct {
        const Op *op;
        const char *attr, *texts[20];
    } choices[] = {
        {&op_unary, "kind", {"abs", "neg", "not", "round", "gelu", "isnan"}},
        {&op_binary, "kind", {"mul", "div_floor", "remainder", "pow", "shift_left", "lt"}},
        {&op_reduce, "kind", {"sum", "prod", "mean", "max", "argmin", "?"}},
        {&op_scan, "kind", {"sum", "prod", "max", "logsumexp"}},
        {&op_scatter, "kind", {"set", "sum", "max"}},
        {&op_pad, "mode", {"constant", "reflect", "replicate", "circular"}},
        {&op_pool, "kind", {"max", "avg"}},
        {&op_adaptive_pool, "kind", {"max", "avg"}},
        {&op_resize, "kind", {"nearest", "nearest_exact", "linear", "cubic"}},
        {&op_grid_sample, "kind", {"nearest", "linear", "cubic"}},
        {&op_grid_sample, "padding", {"zeros", "border", "reflection"}},
        {&op_recurrent, "kind", {"lstm", "gru", "tanh", "relu"}},
        {&op_roi_pool, "kind", {"max", "ps_mean", "ps_align"}},
        {&op_complex, "kind", {"sign", "log1p", "acos", "div", "pow", "logaddexp"}},
        {&op_linalg,
         "kind",
         {"lu",          "swap",     "unswap",        "cholesky",  "solve_lower",
          "solve_upper", "ldl",      "ldl_hermitian", "solve_ldl", "solve_ldl_hermitian",
          "qr",          "reflect",  "unreflect",     "svd",       "svdvals",
          "eigh",        "eigvalsh", "eig",           "eigvals",   "exp"}},
        {&op_random, "kind", {"uniform", "normal", "permutation"}},
    };
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        const char *text = NULL;
        while (!text && choices[i].op == op && strcmp(choices[i].attr, attr) == 0)
            text = ONE_OF(t, choices[i].texts);
        if (text)
            return text;
    }
    return "";
}

static Attr random_attr(Trial *t, const Op *op, const AttrSpec *spec, size_t length) {
    if (spec->type == ATTR_TEXT)
        return A_TEXT(spec->name, random_text(t, op, spec->name));
    bool list = spec->type == ATTR_INTS || spec->type == ATTR_SIZES || spec->type == ATTR_REALS;
    size_t count = !list ? 1 : below(t, 16) ? length : (size_t)below(t, 5);
    int64_t *ints = ARENA_NEW(&t->arena, int64_t, count);
    double *reals = ARENA_NEW(&t->arena, double, count);
    for (size_t i = 0; i < count; i++) {
        ints[i] = strcmp(spec->name, "dtype") == 0 ? below(t, RUSH_C128 + 2) : random_int(t);
        if (ints[i] == 0 && strstr("stride dilation kernel groups", spec->name) && below(t, 8))
            ints[i] = 1;
        if (strcmp(spec->name, "bits") == 0 && below(t, 8))
            ints[i] = 4 << below(t, 2);
        reals[i] = random_real(t);
    }
    return attr_storage(spec->type) == RUSH_ATTR_INTS ? A_INTS(spec->name, ints, count)
                                                      : A_REALS(spec->name, reals, count);
}

/* Chance alone would seldom meet the needs of these inputs. Each letter is a size that they share,
 * and a digit is that size. */
static const char *shape_hint(Trial *t, const Op *op, size_t input) {
    static const char *const matrices[] = {"abb", "bb", "abc", "b1", "ab1"};
    if (op == &op_linalg)
        return ONE_OF(t, matrices);
    static const struct {
        const Op *op;
        const char *shapes[5];
    } hints[] = {
        {&op_recurrent, {"abc", "cd", "c", "bd", "bd"}},
        {&op_roi_align, {"abcd", "b5"}},
        {&op_roi_pool, {"abcd", "b5"}},
        {&op_attention, {"abcd", "aecd", "aecb", "cc"}},
        {&op_histogram, {"ab", "a", "c", "d", "e"}},
        {&op_nms, {"a4", "a"}},
        {&op_grid_sample, {"abcd", "ade2"}},
        {&op_block_matmul, {"ab", "cb", "cd", "cd", "c"}},
        {&op_block_index, {"a", "cb", "cd", "cd"}},
    };
    for (size_t i = 0; i < COUNT_OF(hints); i++)
        if (hints[i].op == op)
            return hints[i].shapes[input];
    return NULL;
}

/* ---- Operands of bytes, whose sizes follow from the attributes ---- */

static int64_t nearly(Trial *t, int64_t number) {
    return below(t, 40) ? number : random_int(t);
}

static Value *operand(Trial *t, Dtype dtype, int rank, const int64_t *sizes) {
    int64_t shape[MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        shape[axis] = below(t, 40) ? sizes[axis] : below(t, 4);
    return build_input(&t->b, below(t, 40) ? dtype : RUSH_I32, shape, rank);
}
#define OPERAND(dtype, ...)                                                                        \
    operand(t, dtype, COUNT_OF(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__})

static Value *rotated_node(Trial *t, const Op *op) {
    int64_t bits = 4 + 2 * below(t, 3), columns = 1 + below(t, 20), depth = 1 + below(t, 300);
    int64_t rows = below(t, 4), matrices = op == &op_rotated_matmul ? 1 + below(t, 3) : 1;
    Value *weights =
        OPERAND(RUSH_U8, matrices * divide_up(columns, ROTATED_PANEL), rotated_bytes(bits, depth));
    Attr b = A_INT("bits", nearly(t, bits)), c = A_INT("columns", nearly(t, columns));
    Attr d = A_INT("depth", nearly(t, depth));
    Value *gains = OPERAND(RUSH_F32, depth);
    if (op == &op_rotated_index)
        return build(&t->b, op, IN(OPERAND(RUSH_I64, rows), weights, gains),
                     ATTRS(b, c, d, A_INT("wrap", below(t, 2))));
    Value *x = OPERAND(RUSH_F32, rows, depth),
          *bias = below(t, 2) ? OPERAND(RUSH_F32, columns) : NULL;
    return build(&t->b, op,
                 IN(x, weights, gains, bias, matrices > 1 ? OPERAND(RUSH_I64, rows) : NULL),
                 ATTRS(b, c, d, A_INT("matrices", nearly(t, matrices))));
}

static Value *cache_node(Trial *t, const Op *op) {
    static const Dtype types[] = {RUSH_F32, RUSH_F16, RUSH_BF16, RUSH_I8};
    CacheShape c = {1 + below(t, 3), 1 + below(t, 2), 1 + below(t, 70), 1 + below(t, 5),
                    ONE_OF(t, types)};
    int64_t ints[] = {nearly(t, c.rows), nearly(t, c.heads), nearly(t, c.slots), nearly(t, c.width),
                      nearly(t, c.dtype)};
    Value *cache = OPERAND(RUSH_U8, cache_bytes(&c));
    int64_t count = below(t, 4);
    if (op == &op_cache_reorder)
        return build(&t->b, op, IN(cache, OPERAND(RUSH_I64, c.rows)),
                     ATTRS(A_INTS("cache", ints, 5)));
    Value *rows = OPERAND(RUSH_I64, count), *more = OPERAND(RUSH_I64, count);
    if (op == &op_cache_write)
        return build(&t->b, op, IN(cache, OPERAND(RUSH_F32, count, c.heads, c.width), rows, more),
                     ATTRS(A_INTS("cache", ints, 5), A_INT("wrap", below(t, 2))));
    Value *q = OPERAND(RUSH_F32, count, 2 * c.heads, 3, c.width);
    Value *mask = below(t, 2) ? OPERAND(RUSH_BOOL, 3, 1) : NULL;
    return build(&t->b, op, IN(q, cache, OPERAND(RUSH_U8, cache_bytes(&c)), mask, rows, more),
                 ATTRS(A_REAL("scale", random_real(t)), A_INT("causal", below(t, 2)),
                       A_INTS("keys", ints, 5), A_INTS("values", ints, 5),
                       A_INT("start", random_int(t)), A_INT("end", nearly(t, c.slots))));
}

/* ---- Any node ---- */

static Node *random_node(Trial *t, const Op *op) {
    bool rotated = op == &op_rotated_matmul || op == &op_rotated_index;
    if (rotated || op == &op_cache_write || op == &op_cache_reorder || op == &op_cache_attention) {
        Value *result = rotated ? rotated_node(t, op) : cache_node(t, op);
        return t->b.status ? NULL : result->producer;
    }
    static const int64_t sizes[] = {0, 1, 1, 1, 2, 2, 2, 3, 4};
    static const Dtype usual[] = {RUSH_F32, RUSH_F32, RUSH_I64, RUSH_BOOL};
    Dtype dtype = below(t, 2) ? ONE_OF(t, usual) : (Dtype)(1 + below(t, RUSH_C128));
    if (op == &op_linalg && below(t, 8))
        dtype = below(t, 2) ? RUSH_F64 : RUSH_C128;
    int rank = (int)below(t, 6);
    int64_t shared[5];
    for (size_t i = 0; i < COUNT_OF(shared); i++)
        shared[i] = ONE_OF(t, sizes);

    size_t count = op->min_inputs + (op->max_inputs > op->min_inputs ? below(t, 3) : 0);
    for (size_t i = 0; i < count; i++) {
        const char *hint = shape_hint(t, op, i);
        int own_rank = hint ? (int)strlen(hint) : below(t, 3) ? rank : (int)below(t, 2);
        int64_t shape[MAX_RANK];
        for (int axis = 0; axis < own_rank; axis++) {
            int letter = hint ? hint[axis] : 'a' + axis;
            shape[axis] = letter < 'a'  ? letter - '0'
                          : below(t, 6) ? shared[letter - 'a']
                                        : ONE_OF(t, sizes);
        }
        Dtype own = hint || below(t, 3) ? dtype : ONE_OF(t, usual);
        if ((op == &op_quantize || op == &op_dequantize) && i > 0)
            own = i == 1 ? RUSH_F32 : RUSH_I32;
        if ((op == &op_block_matmul || op == &op_block_index) && i > 0)
            own = i % 2 ? RUSH_U8 : RUSH_F32;
        bool absent = op->optional_inputs >> i & 1 && below(t, 2);
        t->inputs[i] = absent ? NULL : build_input(&t->b, own, shape, own_rank);
    }

    Attr attrs[MOST];
    size_t attr_count = 0, length = rank > 2 && below(t, 2) ? rank - 2 : rank;
    for (; op->attrs[attr_count].name; attr_count++)
        attrs[attr_count] = random_attr(t, op, &op->attrs[attr_count], length);
    build_outputs(&t->b, op, (Inputs){t->inputs, count}, (Attrs){attrs, attr_count}, t->outputs,
                  op->min_outputs + below(t, op->max_outputs > op->min_outputs + 1
                                                 ? 3
                                                 : op->max_outputs - op->min_outputs + 1));
    if (t->b.status)
        return NULL;
    Node *node = t->graph.nodes[0];
    /* A huge window is valid, but takes long. */
    if (op == &op_pool &&
        shape_elements(rush_attr_ints(node, "kernel"), t->inputs[0]->rank - 2) > 999)
        return NULL;
    for (size_t i = 0; i < node->output_count; i++)
        for (int axis = 0; axis < t->outputs[i]->rank; axis++)
            if (t->outputs[i]->shape[axis] > MAX_TEST_ELEMENTS)
                return NULL;
    return node;
}

/* Straight from malloc and no larger than it must be, so that a stray access is seen. */
static Tensor filled_tensor(const Value *value, int byte) {
    void *data = malloc(BYTES(value));
    assert_non_null(data);
    return value_tensor(value, memset(data, byte, BYTES(value)));
}

static void fill_inputs(Trial *t, const Node *node) {
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *x = node->inputs[i];
        t->in[i] = x ? filled_tensor(x, 0) : (Tensor){0};
        bool tame = below(t, 2);
        for (int64_t j = 0; x && j < ELEMENTS(x) * (1 + dtype_is_complex(x->dtype)); j++) {
            if (dtype_is_float(dtype_part(x->dtype)))
                store_real(t->in[i].data, dtype_part(x->dtype), j, random_real(t));
            else
                store_int(t->in[i].data, x->dtype, j, tame ? below(t, 2) : random_int(t));
        }
    }
}

static bool evaluate(Trial *t, const Node *node, Tensor *out) {
    const Tensor *in_slots[MOST];
    Tensor *out_slots[MOST];
    for (size_t i = 0; i < MOST; i++) {
        in_slots[i] = t->in[i].data ? &t->in[i] : NULL;
        out_slots[i] = &out[i];
    }
    Status status =
        node_evaluate(node, &(Evaluation){in_slots, out_slots, &t->arena, NULL, &(uint64_t){1}});
    rush_status_free(status);
    return !status;
}

static void assert_same_bytes(const Tensor *a, const Tensor *b) {
    assert_memory_equal(a->data, b->data, BYTES(a));
}

/* A view of a tensor that is stored with its axes reversed has the same elements, if it exists. */
static void check_view(const Node *node, const Tensor *x, const Tensor *expected) {
    View dense = view_row_major(x->shape, x->rank), reversed = {0}, view;
    for (int64_t axis = 0, stride = 1; axis < x->rank; stride *= x->shape[axis++])
        reversed.strides[axis] = stride;
    assert_true(node_view(node, &dense, &view));
    if (!node_view(node, &reversed, &view))
        return;
    Tensor stored = filled_tensor(node->inputs[0], 0), y = filled_tensor(node->outputs[0], 0);
    View result = view_row_major(y.shape, y.rank);
    view_copy(stored.data, &reversed, x->data, &dense, x->shape, x->rank,
              rush_dtype_size(x->dtype));
    view_copy(y.data, &result, stored.data, &view, y.shape, y.rank, rush_dtype_size(x->dtype));
    assert_same_bytes(&y, expected);
    free(stored.data);
    free(y.data);
}

/* Every byte of every output is written, and it may be written over the input where that is due. A
 * failure writes nothing over the input. */
static void check_kernel(Trial *t, const Node *node) {
    Tensor first[MOST], second[MOST];
    if (node->op->flags & OP_DYNAMIC) {
        first[0] = value_tensor(node->outputs[0], NULL);
        assert_true(evaluate(t, node, first) && SHAPE_KNOWN(first));
        return;
    }
    for (size_t i = 0; i < node->output_count; i++) {
        first[i] = filled_tensor(node->outputs[i], 0);
        second[i] = filled_tensor(node->outputs[i], 0xff);
    }
    bool ran = evaluate(t, node, first) && evaluate(t, node, second);
    for (size_t i = 0; ran && i < node->output_count; i++)
        assert_same_bytes(&first[i], &second[i]);
    if (node->op->view)
        check_view(node, &t->in[0], &first[0]);
    if (node->op->flags & OP_OVERWRITES) {
        memcpy(second[0].data, t->in[0].data, BYTES(second));
        assert_true(evaluate(t, node, t->in) == ran);
        assert_same_bytes(&t->in[0], ran ? first : second);
    }
    for (size_t i = 0; i < node->output_count; i++) {
        free(first[i].data);
        free(second[i].data);
    }
}

/* A valid node stays valid when sizes are hidden, and infers no size that is not true. */
static void check_unknown_sizes(Trial *t, const Node *node) {
    for (size_t i = 0; i < node->input_count; i++)
        for (int axis = 0; node->inputs[i] && axis < node->inputs[i]->rank; axis++)
            if (below(t, 3) == 0)
                node->inputs[i]->shape[axis] = UNKNOWN;
    Value inferred[MOST];
    Status status = node_infer(node, inferred);
    if (status)
        fail_msg("%s: %s", node->op->name, rush_status_message(status));
    for (size_t i = 0; i < node->output_count; i++)
        for (int axis = 0; axis < inferred[i].rank; axis++)
            if (inferred[i].shape[axis] != UNKNOWN)
                assert_int_equal(inferred[i].shape[axis], node->outputs[i]->shape[axis]);
}

static void test_operator(void **state) {
    const Op *op = *state;
    assert_ptr_equal(op_find(op->name), op);
    /* These run what lies outside the node, so the tests of whole models cover them. */
    if (op == &op_custom || op == &op_cond || op == &op_while)
        return;
    int valid = 0;
    uint64_t seed = 1;
    for (int tries = 0; tries < TRIES && valid < WANTED; tries++) {
        Trial t = {.seed = seed, .b = {.arena = &t.arena, .graph = &t.graph}};
        const Node *node = random_node(&t, op);
        if (node) {
            valid++;
            fill_inputs(&t, node);
            check_kernel(&t, node);
            check_unknown_sizes(&t, node);
        }
        for (size_t i = 0; i < MOST; i++)
            free(t.in[i].data);
        rush_status_free(t.b.status);
        arena_release(&t.arena);
        seed = t.seed;
    }
    assert_int_equal(valid, WANTED);
}

int main(void) {
    const struct CMUnitTest tests[] = {
#define LISTED(op) {#op, test_operator, .initial_state = (void *)&op_##op},
#include "core_ops.def"
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
