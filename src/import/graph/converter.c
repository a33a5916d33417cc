#include "import/graph/converter.h"

#include "import/scope/symbols.h"

Value *refuse(Call *c, const char *format, ...) {
    va_list args;
    va_start(args, format);
    Status status = fail_with(RUSH_UNSUPPORTED, format, args);
    va_end(args);
    return builder_fail(c->b, status);
}

Value *refuse_training(Call *c, const char *what) {
    return refuse(c, "%s, so it was exported in training mode; call model.eval() first", what);
}

bool require(Call *c, bool condition, const char *format, ...) {
    if (!condition && !c->b->status) {
        va_list args;
        va_start(args, format);
        builder_fail(c->b, fail_with(RUSH_UNSUPPORTED, format, args));
        va_end(args);
    }
    return !c->b->status;
}

void give(Call *c, size_t index, Value *value) {
    if (index < c->result_count)
        c->results[index].value = value;
}

Value *give_cast(Call *c, size_t index, Value *value) {
    if (index < c->result_count)
        give(c, index, build_cast(c->b, value, c->declared[index].dtype));
    return NULL;
}

void give_empty(Call *c, size_t index) {
    if (index < c->result_count)
        give(c, index, build_constant(c->b, c->declared[index].dtype, (int64_t[]){0}, 1, NULL));
}

Value *as_declared_rank(Call *c, Value *y) {
    return c->declared->rank ? y : build_reshape(c->b, y, NULL, 0);
}

Value *as_result(Call *c, Value *y) {
    return build_convert(c->b, y, c->dtype);
}

const json_t *result_meta(const Call *c, size_t index) {
    return scope_meta(c->scope, c->results[index].name);
}

bool result_used(const Call *c, size_t index) {
    return index < c->result_count && scope_reads(c->scope, c->results[index].name);
}

void declared_sizes(Call *c, size_t result, Size shape[MAX_RANK]) {
    const json_t *meta = result_meta(c, result);
    for (int axis = 0; axis < c->declared[result].rank; axis++) {
        shape[axis] = SIZE(c->declared[result].shape[axis]);
        if (shape[axis].n == UNKNOWN)
            require(c, symbolic_size(c->scope, meta_size(meta, axis), &shape[axis]),
                    "the size of its result depends on the data");
    }
}

Value *with_batch(Call *c, Value *x, int spatial) {
    if (!require(c, spatial >= 1 && spatial <= 3 && x->rank > spatial && x->rank <= spatial + 2,
                 "an input of shape %s does not suit it", SHAPE_TEXT(x)))
        return x;
    return x->rank == spatial + 1 ? build_unsqueeze(c->b, x, 0) : x;
}

Value *without_batch(Call *c, Value *y) {
    return y->rank > c->declared->rank ? build_squeeze(c->b, y, 0) : y;
}
