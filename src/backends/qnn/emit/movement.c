/* Operators that only move elements. */
#include "emit/operators.h"

static Shape result_shape(const OnnxEmitter *e) {
    return shape_of(e->node->outputs[0]);
}

/* An operand that is moved as it is stored. */
static HtpTensor stored(OnnxEmitter *e, size_t input) {
    const rush_value *value = e->node->inputs[input];
    bool is_kept = !value->data && (!value->quant || e->domain & QUANTIZED);
    return is_kept ? operand_as(e, input, type_of(value)) : operand_as(e, input, e->result);
}

/* The operand in the result's type, broadcast to `shape`. */
static HtpTensor spread(OnnxEmitter *e, size_t input, Shape shape) {
    HtpTensor x = operand_as(e, input, e->result);
    bool grows = ELEMENTS(e->node->inputs[input]) < shape_volume(shape);
    return grows ? expand(e, x, shape) : reshape(e, x, shape);
}

/* ONNX Runtime cancels a transpose through a Squeeze, as after global pooling, but not a Reshape.
 */
HtpTensor emit_reshape(OnnxEmitter *e) {
    const rush_value *from = e->node->inputs[0];
    Shape to = result_shape(e);
    int64_t dropped[MAX_RANK];
    size_t count = 0;
    int32_t kept = 0;
    for (int32_t i = 0; i < from->rank; i++) {
        if (kept < to.rank && from->shape[i] == to.sizes[kept])
            kept++;
        else if (from->shape[i] == 1)
            dropped[count++] = i;
    }
    HtpTensor x = stored(e, 0);
    bool squeezes = count > 0 && from->rank <= MOST_AXES && kept == to.rank &&
                    kept + (int32_t)count == from->rank;
    return squeezes ? apply(e, "Squeeze", x.type, IN(x, int64s(e, dropped, count)), NULL)
                    : reshape(e, x, to);
}

/* Whether the axis stays just after the one that it follows. */
static bool stays_behind(const int64_t *axes, int32_t rank, int64_t axis) {
    for (int32_t i = 1; i < rank; i++)
        if (axes[i] == axis)
            return axes[i - 1] == axis - 1;
    return false;
}

/* The same movement without the axes of size 1, which Qualcomm's compiler may trip over. Where
 * there are too many, those that move together become one. */
static HtpTensor permute_squeezed(OnnxEmitter *e, const int64_t *axes) {
    const rush_value *from = e->node->inputs[0];
    Shape squeezed = {0};
    int64_t renamed[MAX_RANK], order[MAX_RANK];
    for (int32_t i = 0; i < from->rank; i++) {
        bool joins =
            from->rank > MOST_AXES && stays_behind(axes, from->rank, i) && from->shape[i - 1] > 1;
        renamed[i] = -1;
        if (joins) {
            squeezed.sizes[squeezed.rank - 1] *= from->shape[i];
        } else if (from->shape[i] > 1) {
            renamed[i] = squeezed.rank;
            squeezed.sizes[squeezed.rank++] = from->shape[i];
        }
    }
    if (squeezed.rank > MOST_AXES)
        return refuse(e, "the HTP's permute moves at most %d axes", MOST_AXES);
    size_t count = 0;
    for (int32_t i = 0; i < from->rank; i++)
        if (renamed[axes[i]] >= 0)
            order[count++] = renamed[axes[i]];
    HtpTensor x = stored(e, 0);
    if (count > 1)
        x = transpose(e, reshape(e, x, squeezed), order, count);
    return reshape(e, x, result_shape(e));
}

/* Up to four axes stay as they are, for ONNX Runtime to cancel against a convolution's. */
HtpTensor emit_permute(OnnxEmitter *e) {
    const rush_attr *axes = rush_attr_find(e->node, "axes");
    if (axes->count > 4 || is_split_square(e->node->inputs[0]))
        return permute_squeezed(e, axes->ints);
    return axes->count > 1 ? transpose(e, stored(e, 0), axes->ints, axes->count) : stored(e, 0);
}

/* As Python reads a slice's bound. */
static int64_t position(const OnnxEmitter *e, const char *bound) {
    int64_t size = e->node->inputs[0]->shape[rush_attr_int(e->node, "axis")];
    int64_t at = rush_attr_int(e->node, bound);
    return at < -size ? 0 : at < 0 ? at + size : at < size ? at : size;
}

HtpTensor emit_slice(OnnxEmitter *e) {
    int64_t axis = rush_attr_int(e->node, "axis"), count = result_shape(e).sizes[axis];
    int64_t start = position(e, "start"), step = count > 1 ? rush_attr_int(e->node, "step") : 1;
    return slice(e, stored(e, 0), axis, start, start + (count - 1) * step + 1, step);
}

HtpTensor emit_expand(OnnxEmitter *e) {
    return spread(e, 0, result_shape(e));
}

static HtpTensor concat(OnnxEmitter *e, HtpTensors parts, int64_t axis) {
    HtpTensor first = parts.items[0];
    return parts.count == 1 ? first
                            : apply(e, "Concat", first.type, parts, ATTRIBUTES(INT("axis", axis)));
}

/* Writes `fill` along an axis of the result, outside [start, end). The HTP's own padding may ignore
 * the value, and a linear layer that reads it may find anything there. */
static HtpTensor fill_outside(OnnxEmitter *e, HtpTensor y, int64_t axis, int64_t start, int64_t end,
                              double fill) {
    require_domain(e, NUMBERS, "padding");
    Shape along = result_shape(e);
    for (int32_t i = 0; i < along.rank; i++)
        along.sizes[i] = i == axis ? along.sizes[i] : 1;
    void *data;
    HtpTensor inside = constant(e, PLAIN(RUSH_BOOL), along, &data);
    if (data)
        memset((char *)data + start, true, (size_t)(end - start));
    return apply(e, "Where", y.type, IN(inside, y, scalar_as(e, y.type, fill)), NULL);
}

HtpTensor emit_concat(OnnxEmitter *e) {
    size_t count = e->node->input_count;
    int64_t axis = rush_attr_int(e->node, "axis"), size = result_shape(e).sizes[axis];
    HtpTensor *parts = onnx_allocate(&e->onnx, count * sizeof *parts);
    for (size_t i = 0; parts && i < count; i++)
        parts[i] = operand_as(e, i, e->result);
    HtpTensor y = parts ? concat(e, (HtpTensors){parts, count}, axis) : (HtpTensor){0, e->result};
    /* Qualcomm's compiler takes these for padding. */
    const rush_value *first = e->node->inputs[0], *last = e->node->inputs[count - 1];
    if (is_uniform(first))
        y = fill_outside(e, y, axis, first->shape[axis], size, real_at(first, 0));
    if (is_uniform(last))
        y = fill_outside(e, y, axis, 0, size - last->shape[axis], real_at(last, 0));
    return y;
}

HtpTensor emit_pad(OnnxEmitter *e) {
    const rush_value *input = e->node->inputs[0], *fill = e->node->inputs[1];
    const int64_t *before = rush_attr_ints(e->node, "before");
    const int64_t *after = rush_attr_ints(e->node, "after");
    bool is_constant = attr_is(e->node, "mode", "constant");
    if (attr_is(e->node, "mode", "circular"))
        return refuse(e, "the HTP has no circular padding");
    if (attr_is(e->node, "mode", "replicate"))
        require_domain(e, QUANTIZED, "replicate padding");
    if (fill && !fill->data)
        return refuse(e, "the HTP pads only with a constant");

    HtpTensor x = operand_as(e, 0, e->result);
    int64_t amounts[2 * MAX_RANK], rank = input->rank;
    bool grows = false;
    for (int32_t i = 0; i < rank; i++) {
        amounts[i] = before[i] > 0 ? before[i] : 0;
        amounts[rank + i] = after[i] > 0 ? after[i] : 0;
        grows |= amounts[i] || amounts[rank + i];
        int64_t start = amounts[i] - before[i];
        int64_t end = input->shape[i] + after[i] - amounts[rank + i];
        if (end - start == input->shape[i])
            continue;
        if (end <= start || !is_constant)
            return refuse(e, "the HTP cannot crop this way while it pads");
        x = slice(e, x, i, start, end, 1);
    }
    if (!grows)
        return x;
    const char *mode = is_constant                           ? "constant"
                       : attr_is(e->node, "mode", "reflect") ? "reflect"
                                                             : "edge";
    HtpTensor pads = int64s(e, amounts, 2 * (size_t)rank);
    HtpTensor zero = is_constant ? scalar_as(e, x.type, 0) : ABSENT;
    x = apply(e, "Pad", x.type, IN(x, pads, zero), ATTRIBUTES(TEXT("mode", mode)));
    for (int32_t i = 0; is_constant && i < rank; i++)
        if (amounts[i] || amounts[rank + i])
            x = fill_outside(e, x, i, amounts[i], result_shape(e).sizes[i] - amounts[rank + i],
                             fill ? real_at(fill, 0) : 0);
    return x;
}

/* An index into an axis of `size`, made non-negative and multiplied by `stride`. */
static HtpTensor offsets(OnnxEmitter *e, size_t input, int64_t size, int64_t stride) {
    const rush_value *index = e->node->inputs[input];
    HtpType type = PLAIN(RUSH_I32);
    if (index->data) {
        void *data;
        HtpTensor known = constant(e, type, shape_of(index), &data);
        for (size_t i = 0, count = ELEMENTS(index); data && i < count; i++) {
            double at = real_at(index, i);
            element_write(type, data, i, (at < 0 ? at + (double)size : at) * (double)stride);
        }
        return known;
    }
    HtpTensor at = operand(e, input);
    if (rush_attr_int(e->node, "wrap")) {
        HtpTensor negative =
            apply(e, "Less", PLAIN(RUSH_BOOL), IN(at, scalar_as(e, type, 0)), NULL);
        HtpTensor wrapped = apply(e, "Add", type, IN(at, scalar_as(e, type, (double)size)), NULL);
        at = apply(e, "Where", type, IN(negative, wrapped, at), NULL);
    }
    if (stride == 1)
        return at;
    return apply(e, "Mul", type, IN(at, scalar_as(e, type, (double)stride)), NULL);
}

/* The indexed axes, from operand `first` on, become one. Gives the position along it, and the shape
 * of the first operand with them merged. */
static HtpTensor merged_index(OnnxEmitter *e, size_t first, Shape *merged) {
    const rush_value *x = e->node->inputs[0];
    int64_t axis = rush_attr_int(e->node, "axis"), count = (int64_t)(e->node->input_count - first);
    int64_t stride = 1;
    HtpTensor sum = ABSENT;
    for (int64_t i = count; i-- > 0;) {
        HtpTensor term = offsets(e, first + (size_t)i, x->shape[axis + i], stride);
        sum = sum.name ? apply(e, "Add", term.type, IN(sum, term), NULL) : term;
        stride *= x->shape[axis + i];
    }
    *merged = shape_of(x);
    merged->rank -= (int32_t)count - 1;
    merged->sizes[axis] = stride;
    for (int64_t i = axis + 1; i < merged->rank; i++)
        merged->sizes[i] = x->shape[i + count - 1];
    return sum;
}

HtpTensor emit_index(OnnxEmitter *e) {
    Shape merged;
    HtpTensor at = merged_index(e, 1, &merged), x = stored(e, 0);
    if (e->node->input_count > 2)
        x = reshape(e, x, merged);
    /* The HTP gathers the wrong elements, or none, if the positions have many axes. */
    int64_t axis = rush_attr_int(e->node, "axis");
    int64_t each = shape_volume(merged) / merged.sizes[axis];
    at = reshape(e, at, (Shape){1, {ELEMENTS(e->node->outputs[0]) / each}});
    if (x.type.dtype == RUSH_U16) /* it may also miss the last row, so that is a spare one */
        x = concat(e, IN(x, slice(e, x, axis, 0, 1, 1)), axis);
    HtpTensor y = apply(e, "Gather", x.type, IN(x, at), ATTRIBUTES(INT("axis", axis)));
    return e->node->outputs[0]->rank == merged.rank ? y : reshape(e, y, result_shape(e));
}

HtpTensor emit_gather(OnnxEmitter *e) {
    const rush_value *input = e->node->inputs[0], *index = e->node->inputs[1];
    int64_t axis = rush_attr_int(e->node, "axis");
    HtpTensor x = stored(e, 0);
    for (int32_t i = 0; i < index->rank; i++)
        if (i != axis && index->shape[i] < input->shape[i])
            x = slice(e, x, i, 0, index->shape[i], 1);
    return apply(e, "GatherElements", x.type, IN(x, operand(e, 1)), ATTRIBUTES(INT("axis", axis)));
}

static HtpTensor scatter(OnnxEmitter *e, HtpTensor x, HtpTensor at, HtpTensor values) {
    int64_t axis = rush_attr_int(e->node, "axis");
    return apply(e, "ScatterElements", x.type, IN(x, at, values), ATTRIBUTES(INT("axis", axis)));
}

HtpTensor emit_scatter(OnnxEmitter *e) {
    const rush_value *index = e->node->inputs[1], *values = e->node->inputs[2];
    if (!has_kind(e->node, "set"))
        return refuse(e, "the HTP's scatter only replaces elements");
    HtpTensor x = operand_as(e, 0, e->result), at = operand(e, 1), y = operand_as(e, 2, e->result);
    for (int32_t i = 0; i < index->rank; i++)
        if (index->shape[i] < values->shape[i])
            y = slice(e, y, i, 0, index->shape[i], 1);
    return scatter(e, x, at, y);
}

HtpTensor emit_index_put(OnnxEmitter *e) {
    const rush_value *index = e->node->inputs[2];
    if (e->node->input_count > 3 || index->rank != 1)
        return refuse(e, "the HTP writes only through one list of positions");
    if (rush_attr_int(e->node, "accumulate"))
        return refuse(e, "the HTP's scatter only replaces elements");
    int64_t axis = rush_attr_int(e->node, "axis");
    Shape written, along;
    HtpTensor at = merged_index(e, 2, &written);
    written.sizes[axis] = index->shape[0];
    along = written;
    for (int32_t i = 0; i < along.rank; i++)
        along.sizes[i] = i == axis ? index->shape[0] : 1;
    at = expand(e, reshape(e, at, along), written);
    HtpTensor x = operand_as(e, 0, e->result);
    return scatter(e, x, at, spread(e, 1, written));
}

HtpTensor emit_slice_put(OnnxEmitter *e) {
    Shape written = result_shape(e);
    int64_t axis = rush_attr_int(e->node, "axis"), size = written.sizes[axis];
    int64_t start = position(e, "start"), end = position(e, "end");
    if (rush_attr_int(e->node, "step") != 1 || end <= start || end - start == size)
        return refuse(e, "the HTP writes only to part of an axis, with a step of 1");
    written.sizes[axis] = end - start;
    HtpTensor x = operand_as(e, 0, e->result), parts[3];
    size_t count = 0;
    if (start > 0)
        parts[count++] = slice(e, x, axis, 0, start, 1);
    parts[count++] = spread(e, 1, written);
    if (end < size)
        parts[count++] = slice(e, x, axis, end, size, 1);
    return concat(e, (HtpTensors){parts, count}, axis);
}
