/* Pooling and resampling. */
#include "emit/operators.h"

typedef struct Window {
    int64_t kernel[3], stride[3], pads[6];
} Window;

static size_t spatial_axes(const Emitter *e) {
    return (size_t)e->node->inputs[0]->rank - 2;
}

/* Moves the padding out of the window, where the HTP's float average gets it wrong. */
static Tensor pad_first(Emitter *e, Tensor x, Window *window) {
    size_t axes = spatial_axes(e), rank = axes + 2;
    int64_t amounts[2 * RUSH_MAX_RANK] = {0}, total = 0;
    for (size_t i = 0; i < axes; i++) {
        total += amounts[2 + i] = window->pads[i];
        total += amounts[rank + 2 + i] = window->pads[axes + i];
    }
    memset(window->pads, 0, sizeof window->pads);
    return total ? apply(e, "Pad", x.type, IN(x, int64s(e, amounts, 2 * rank)), NULL) : x;
}

static Tensor pool(Emitter *e, Window *window) {
    size_t axes = spatial_axes(e);
    Attribute attributes[5] = {INTS("kernel_shape", window->kernel, axes),
                               INTS("strides", window->stride, axes),
                               INTS("pads", window->pads, 2 * axes)};
    Tensor x = operand(e, 0);
    if (attr_is(e, "kind", "avg")) {
        x = e->domain == FLOAT ? pad_first(e, x, window) : x;
        attributes[3] = (Attribute)INT("count_include_pad", 1);
        return compute(e, "AveragePool", e->result, IN(x), attributes);
    }
    if (e->node->output_count > 1)
        return refuse(e, "the HTP's max pool gives no positions");
    return apply(e, "MaxPool", x.type, IN(x), attributes);
}

Tensor emit_pool(Emitter *e) {
    const rush_node *node = e->node;
    size_t axes = spatial_axes(e);
    Window window = {0};
    bool padded = false, overhangs = false;
    for (size_t i = 0; i < axes; i++) {
        int64_t kernel = window.kernel[i] = rush_attr_ints(node, "kernel")[i];
        int64_t stride = window.stride[i] = rush_attr_ints(node, "stride")[i];
        int64_t padding = window.pads[i] = rush_attr_ints(node, "padding")[i];
        if (rush_attr_ints(node, "dilation")[i] != 1)
            return refuse(e, "the HTP's pool has no dilation");
        /* With `ceil`, the last window may end beyond the padding. */
        int64_t beyond = (node->outputs[0]->shape[2 + i] - 1) * stride + kernel - padding -
                         node->inputs[0]->shape[2 + i];
        window.pads[axes + i] = beyond > padding ? beyond : padding;
        padded |= padding > 0;
        overhangs |= beyond > padding;
    }
    bool divisor_varies = overhangs || (padded && !rush_attr_int(node, "count_padding"));
    if (attr_is(e, "kind", "avg") && (divisor_varies || rush_attr_int(node, "divisor")))
        return refuse(e, "the HTP averages correctly only over whole windows, padding included");
    return pool(e, &window);
}

Tensor emit_adaptive_pool(Emitter *e) {
    Window window = {0};
    for (size_t i = 0; i < spatial_axes(e); i++) {
        int64_t from = e->node->inputs[0]->shape[2 + i], to = e->node->outputs[0]->shape[2 + i];
        if (from % to)
            return refuse(e, "the HTP's windows have one size, and %lld does not divide %lld",
                          (long long)to, (long long)from);
        window.kernel[i] = window.stride[i] = from / to;
    }
    return pool(e, &window);
}

Tensor emit_resize(Emitter *e) {
    const rush_node *node = e->node;
    const rush_attr *scales = rush_attr_find(node, "scales");
    bool nearest = attr_is(e, "kind", "nearest") || attr_is(e, "kind", "nearest_exact");
    if (!(nearest || attr_is(e, "kind", "linear")) || rush_attr_int(node, "antialias") ||
        spatial_axes(e) != 2)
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
    Tensor x = operand(e, 0), sizes = int64s(e, node->outputs[0]->shape, 4);
    if (!nearest && e->result.scale < x.type.scale) /* the result has its input's steps */
        x = as_type(e, x, type_widened(x.type));
    return apply(e, "Resize", x.type, IN(x, ABSENT, ABSENT, sizes),
                 ATTRIBUTES(TEXT("mode", nearest ? "nearest" : "linear"),
                            TEXT("nearest_mode", "floor"),
                            TEXT("coordinate_transformation_mode", coordinates)));
}

Tensor emit_grid_sample(Emitter *e) {
    if (!attr_is(e, "kind", "linear"))
        return refuse(e, "the HTP samples only linearly");
    Tensor x = operand(e, 0), grid = operand(e, 1);
    return compute(e, "GridSample", e->result, IN(as_type(e, x, type_widened(x.type)), grid),
                   ATTRIBUTES(TEXT("padding_mode", rush_attr_text(e->node, "padding")),
                              INT("align_corners", rush_attr_int(e->node, "align_corners"))));
}
