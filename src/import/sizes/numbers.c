#include "import/sizes/numbers.h"

#include "ops/element.h"

/* Replaces the node that was built last with its value, if its operands are constants. */
static Value *folded(Builder *b, Value *result) {
    Node *node = result->producer;
    if (b->status || !node || !node->inputs[0]->data || !node->inputs[node->input_count - 1]->data)
        return result;
    Status status = node_fold(b->arena, node);
    if (status)
        return builder_fail(b, status);
    b->graph->node_count--;
    return result;
}

Value *number_convert(Builder *b, Value *x, Dtype dtype) {
    return x->dtype == dtype ? x : folded(b, build_convert(b, x, dtype));
}

Value *number_unary(Builder *b, const char *kind, Value *x) {
    return folded(b, build_unary(b, kind, x));
}

Value *number_binary(Builder *b, const char *kind, Value *x, Value *y) {
    bool logical = strcmp(kind, "and") == 0 || strcmp(kind, "or") == 0;
    Dtype dtype = RUSH_I64;
    if (strcmp(kind, "div") == 0 || dtype_is_float(x->dtype) || dtype_is_float(y->dtype))
        dtype = RUSH_F64;
    else if (logical && x->dtype == RUSH_BOOL && y->dtype == RUSH_BOOL)
        dtype = RUSH_BOOL;
    x = number_convert(b, x, dtype);
    y = number_convert(b, y, dtype);
    return folded(b, build_binary(b, kind, x, y));
}

static bool is_number(const Value *value, int64_t n) {
    return value->data && value->rank == 0 && !dtype_is_complex(value->dtype) &&
           load_real(value->data, value->dtype, 0) == (double)n;
}

void number_check(Builder *b, Value *condition, const char *message) {
    condition = number_convert(b, condition, RUSH_BOOL);
    if (is_number(condition, 0))
        builder_fail(b, fail(RUSH_INVALID_ARGUMENT, "%s", message));
    else if (!is_number(condition, 1))
        build_check(b, condition, message);
}
