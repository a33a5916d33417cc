/* Pooling and resampling. */
#include "emit/operators.h"

/* Moves the padding out of the window, where the HTP's float average gets it wrong. */
static HtpTensor pad_first(OnnxEmitter *e, HtpTensor x, Window *w) {
    size_t rank = (size_t)w->rank + 2;
    int64_t amounts[2 * MAX_RANK] = {0}, total = 0;
    for (int i = 0; i < w->rank; i++) {
        total += amounts[2 + i] = w->before[i];
        total += amounts[rank + 2 + i] = w->after[i];
        w->before[i] = w->after[i] = 0;
    }
    return total ? apply(e, "Pad", x.type, IN(x, int64s(e, amounts, 2 * rank)), NULL) : x;
}

static HtpTensor pool(OnnxEmitter *e, Window w) {
    bool averages = has_kind(e->node, "avg");
    HtpTensor x = operand(e, 0);
    x = averages && e->domain == FLOAT ? pad_first(e, x, &w) : x;
    size_t axes = (size_t)w.rank;
    int64_t pads[2 * MAX_WINDOW_RANK];
    memcpy(pads, w.before, axes * sizeof *pads);
    memcpy(pads + axes, w.after, axes * sizeof *pads);
    Attribute attributes[5] = {INTS("kernel_shape", w.kernel, axes),
                               INTS("strides", w.stride, axes), INTS("pads", pads, 2 * axes)};
    if (averages) {
        attributes[3] = (Attribute)INT("count_include_pad", 1);
        return compute(e, "AveragePool", e->result, IN(x), attributes);
    }
    if (e->node->output_count > 1)
        return refuse(e, "the HTP's max pool gives no positions");
    return apply(e, "MaxPool", x.type, IN(x), attributes);
}

HtpTensor emit_pool(OnnxEmitter *e) {
    const rush_node *node = e->node;
    Window w = window_of(node);
    bool padded = false, overhangs = false;
    for (int i = 0; i < w.rank; i++) {
        if (w.dilation[i] != 1)
            return refuse(e, "the HTP's pool has no dilation");
        /* With `ceil`, the last window may end beyond the padding. */
        w.after[i] = max_int(w.after[i], window_overhang(&w, i));
        padded |= w.before[i] > 0;
        overhangs |= w.after[i] > w.before[i];
    }
    bool divisor_varies = overhangs || (padded && !rush_attr_int(node, "count_padding"));
    if (has_kind(e->node, "avg") && (divisor_varies || rush_attr_int(node, "divisor")))
        return refuse(e, "the HTP averages correctly only over whole windows, padding included");
    return pool(e, w);
}

HtpTensor emit_adaptive_pool(OnnxEmitter *e) {
    Window w = window_of(e->node);
    for (int i = 0; i < w.rank; i++) {
        int64_t from = w.sizes[i], to = w.steps[i];
        if (from % to)
            return refuse(e, "the HTP's windows have one size, and %lld does not divide %lld",
                          (long long)to, (long long)from);
        w.kernel[i] = w.stride[i] = from / to;
    }
    return pool(e, w);
}

HtpTensor emit_resize(OnnxEmitter *e) {
    const rush_node *node = e->node;
    const rush_attr *scales = rush_attr_find(node, "scales");
    bool nearest = has_kind(e->node, "nearest") || has_kind(e->node, "nearest_exact");
    if (!(nearest || has_kind(e->node, "linear")) || rush_attr_int(node, "antialias") ||
        node->inputs[0]->rank != 4)
        return refuse(e, "the HTP resizes only two axes, nearest or linear, without antialiasing");
    for (size_t i = 0; i < 2; i++) {
        int64_t from = node->inputs[0]->shape[2 + i], to = node->outputs[0]->shape[2 + i];
        double scale = i < scales->count ? scales->reals[i] : 0;
        if (scale != 0 && scale * (double)from != (double)to)
            return refuse(e, "the HTP takes its scale from the sizes, which give another");
        if (nearest && to % from)
            return refuse(e, "the HTP picks PyTorch's neighbours only for a whole factor");
    }
    const char *coordinates = nearest                                ? "asymmetric"
                              : rush_attr_int(node, "align_corners") ? "align_corners"
                                                                     : "half_pixel";
    HtpTensor x = operand(e, 0), sizes = int64s(e, node->outputs[0]->shape, 4);
    if (!nearest && e->result.scale < x.type.scale) /* the result has its input's steps */
        x = as_type(e, x, type_widened(x.type));
    return apply(e, "Resize", x.type, IN(x, ABSENT, ABSENT, sizes),
                 ATTRIBUTES(TEXT("mode", nearest ? "nearest" : "linear"),
                            TEXT("nearest_mode", "floor"),
                            TEXT("coordinate_transformation_mode", coordinates)));
}

HtpTensor emit_grid_sample(OnnxEmitter *e) {
    if (!has_kind(e->node, "linear"))
        return refuse(e, "the HTP samples only linearly");
    HtpTensor x = operand(e, 0), grid = operand(e, 1);
    return compute(e, "GridSample", e->result, IN(as_type(e, x, type_widened(x.type)), grid),
                   ATTRIBUTES(TEXT("padding_mode", rush_attr_text(e->node, "padding")),
                              INT("align_corners", rush_attr_int(e->node, "align_corners"))));
}
