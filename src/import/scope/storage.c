#include "import/scope/storage.h"

#include "import/formulas/shapes.h"
#include "import/scope/symbols.h"
#include "import/scope/views.h"

static void fail_unknown(Builder *b) {
    builder_fail(b, fail(RUSH_UNSUPPORTED,
                         "it reads memory around a tensor that has gaps, or whose layout the "
                         "archive does not give"));
}

Value *storage_view(Scope *scope, Binding *binding, Size *start) {
    Builder *b = scope->b;
    Value *x = binding_read(b, binding);
    int64_t axes[MAX_RANK];
    *start = SIZE(0);
    if (b->status)
        return x;
    TensorMemory *memory = binding->memory;
    memory->strides_matter = true;
    if (!symbolic_size(scope, GET(memory->meta, "storage_offset"), start) ||
        !meta_dense_axes(memory->meta, memory->value->rank, axes))
        fail_unknown(b);
    return b->status ? x : build_permute(b, memory->value, axes);
}

/* Splits a row-major position in `x` into indices, and adds those up at other strides. */
static Size restride(Builder *b, Size position, Value *x, const Size *strides, Size offset) {
    Size own[MAX_RANK];
    strides_of(b, x, own);
    for (int axis = 0; axis < x->rank && (position.value || position.n); axis++) {
        Size step = size_binary(b, "max", own[axis], SIZE(1));
        Size index = size_div(b, position, step);
        offset = size_add(b, offset, size_mul(b, index, strides[axis]));
        position = size_binary(b, "remainder", position, step);
    }
    return offset;
}

static Size size_attribute(const Node *node, const char *name, int index) {
    const Attr *attr = rush_attr_find(node, name);
    return attr_known(attr, (size_t)index) ? SIZE(attr->ints[index])
                                           : (Size){.value = attr->sizes[index]};
}

/* From the row-major position of an element of a view to that in the view's input. */
static Size position_in_input(Builder *b, const Node *node, Size position) {
    Value *x = node->inputs[0], *y = node->outputs[0];
    if (node->op == &op_bitcast) {
        position = size_mul(b, position, SIZE((int64_t)rush_dtype_size(y->dtype)));
        return size_div(b, position, SIZE((int64_t)rush_dtype_size(x->dtype)));
    }
    Size own[MAX_RANK], strides[MAX_RANK] = {0}, offset = SIZE(0);
    strides_of(b, x, own);
    if (node->op == &op_slice) {
        int axis = (int)rush_attr_int(node, "axis");
        Value *before = build_head(b, x, axis, size_attribute(node, "start", 0));
        offset = size_mul(b, size_of(b, before, axis), own[axis]);
        memcpy(strides, own, sizeof own);
        strides[axis] = size_mul(b, own[axis], size_attribute(node, "step", 0));
    } else if (node->op == &op_permute) {
        for (int axis = 0; axis < y->rank; axis++)
            strides[axis] = own[rush_attr_ints(node, "axes")[axis]];
    } else if (node->op == &op_strided) {
        offset = size_attribute(node, "offset", 0);
        for (int axis = 0; axis < y->rank; axis++)
            strides[axis] = size_attribute(node, "strides", axis);
    } else if (node->op == &op_expand) {
        for (int axis = 0; axis < x->rank; axis++)
            if (x->shape[axis] != 1)
                strides[axis + y->rank - x->rank] = own[axis];
    } else {
        return position;
    }
    return restride(b, position, y, strides, offset);
}

Size storage_offset(Scope *scope, const char *name) {
    Builder *b = scope->b;
    Size offset = SIZE(0), strides[MAX_RANK], position = SIZE(0);
    if (symbolic_size(scope, GET(scope_meta(scope, name), "storage_offset"), &offset))
        return offset;
    /* The offset depends on the data, and the archive has only a new symbol for it. */
    Binding *binding = scope_find(scope, name);
    const Value *view = binding_read(b, binding);
    if (b->status)
        return offset;
    const TensorMemory *memory = binding->memory;
    if (!symbolic_size(scope, GET(memory->meta, "storage_offset"), &offset) ||
        !symbolic_strides(scope, memory->meta, memory->value->rank, strides) ||
        view->dtype != memory->value->dtype) {
        fail_unknown(b);
        return offset;
    }
    for (; view != binding->base; view = viewed(view))
        position = position_in_input(b, view->producer, position);
    return restride(b, position, memory->value, strides, offset);
}

/* True if `key` is among the fields of each size and stride, or else `as_int` is. */
static bool all_have(const json_t *meta, const char *key) {
    size_t rank = json_array_size(GET(meta, "sizes"));
    for (size_t i = 0; i < 2 * rank; i++) {
        const json_t *size = json_array_get(GET(meta, i < rank ? "sizes" : "strides"), i % rank);
        if (!GET(size, "as_int") && !(key && json_is_object(GET(size, "as_expr", key))))
            return false;
    }
    return true;
}

static bool same_field(const json_t *a, const json_t *b, const char *key) {
    return json_equal(GET(a, key), GET(b, key));
}

Binding *storage_share(Scope *scope, Binding *source, const json_t *from, Value *result,
                       const json_t *to, bool if_dense) {
    Builder *b = scope->b;
    source->memory->strides_matter = true;
    /* A size that depends on the data had no value at export. */
    bool has_example = all_have(from, "hint") && all_have(to, "hint");
    if (has_example ? meta_same_order(from, to)
                    : same_field(from, to, "sizes") && same_field(from, to, "strides"))
        return binding_alias(b, source, result);
    if (has_example && all_have(from, NULL))
        return binding_new(b, result, to);
    Value *x = binding_read(b, source);
    Tie tie = {.source = source, .is_usual = !has_example, .reshapes = result != x && !if_dense};
    if (if_dense)
        strides_of(b, x, tie.wanted);
    tie.is_known = symbolic_strides(scope, from, x->rank, tie.strides) &&
                   (tie.reshapes || if_dense || symbolic_strides(scope, to, x->rank, tie.wanted));
    return binding_tied(b, tie, result, to);
}
