#include "import/scope/storage.h"

#include "import/graph/converter.h"
#include "import/scope/symbols.h"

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
    Memory *memory = binding->memory;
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
        Size index = size_binary(b, "div_floor", position, step);
        offset = size_binary(b, "add", offset, size_binary(b, "mul", index, strides[axis]));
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
        position = size_binary(b, "mul", position, SIZE((int64_t)rush_dtype_size(y->dtype)));
        return size_binary(b, "div_floor", position, SIZE((int64_t)rush_dtype_size(x->dtype)));
    }
    Size own[MAX_RANK], strides[MAX_RANK] = {0}, offset = SIZE(0);
    strides_of(b, x, own);
    if (node->op == &op_slice) {
        int axis = (int)rush_attr_int(node, "axis");
        Value *before = build_slice(b, x, axis, SIZE(0), size_attribute(node, "start", 0), SIZE(1));
        offset = size_binary(b, "mul", size_of(b, before, axis), own[axis]);
        memcpy(strides, own, sizeof own);
        strides[axis] = size_binary(b, "mul", own[axis], size_attribute(node, "step", 0));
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
    const Memory *memory = binding->memory;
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
