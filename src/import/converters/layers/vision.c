/* torchvision's operators. Where one has a second result, only its backward pass reads that. */
#include "import/graph/converter.h"

/* ---- Boxes ---- */

/* The row's kind is that of `roi_pool`, or NULL for `roi_align`. */
static Value *pool_regions(Call *c, Value *x, Value *boxes) {
    int64_t size[] = {arg_int(c, "pooled_height", 0), arg_int(c, "pooled_width", 0)};
    const char *kind = c->row->kind;
    return build(
        c->b, kind ? &op_roi_pool : &op_roi_align, IN(x, boxes),
        ATTRS(A_INTS("size", size, 2), A_REAL("scale", arg_real(c, "spatial_scale", 1)),
              A_INT("sampling", arg_int(c, "sampling_ratio", -1)),
              kind ? A_TEXT("kind", kind) : A_INT("aligned", arg_bool(c, "aligned", false))));
}

static Value *regions(Call *c) {
    return pool_regions(c, arg_operand(c, "input"), arg_operand(c, "rois"));
}

/* The result has the input's scale, so only its zero point matters. There is one image. */
static Value *quantized_regions(Call *c) {
    Builder *b = c->b;
    if (!require(c, dtype_is_integer(c->dtype), "it needs integers"))
        return NULL;
    double zero = arg_real(c, "input_zero_point", 0);
    Value *boxes =
        build_by(b, "sub", arg_as(c, "rois", RUSH_F32), arg_real(c, "rois_zero_point", 0));
    boxes = build_by(b, "mul", boxes, arg_real(c, "rois_scale", 1));
    boxes = build_masked(b, boxes, build_by(b, "eq", build_iota(b, SIZE(5)), 0), 0);
    Value *y = pool_regions(c, build_by(b, "sub", arg_as(c, "input", RUSH_F32), zero), boxes);
    return as_result(c, build_by(b, "add", build_unary(b, "round", y), zero));
}

/* With the option, its operands are integers. */
static Value *nms(Call *c) {
    Value *boxes = c->row->option ? arg_as(c, "dets", RUSH_F32) : arg_tensor(c, "dets");
    return build(c->b, &op_nms, IN(boxes, arg_as(c, "scores", boxes->dtype)),
                 ATTRS(A_REAL("threshold", arg_real(c, "iou_threshold", 0))));
}

/* ---- Deformable convolution. Its samples are [batch, offset group, tap, row, column]. ---- */

/* Where the samples lie along one axis of the image, once that has a border of zeros: one pixel
 * before it, and two after. */
typedef struct Places {
    Value *first;      /* the pixel at or before each */
    Value *weights[2]; /* of that pixel and the next */
} Places;

static Places places_along(Call *c, int axis, Value *x, Value *weight, Value *offsets) {
    static const char *const names[][3] = {{"stride_h", "pad_h", "dilation_h"},
                                           {"stride_w", "pad_w", "dilation_w"}};
    Builder *b = c->b;
    Value *shifts = build_pick(b, offsets, 3, SIZE(axis));
    Value *taps = build_binary(b, axis ? "remainder" : "div_floor",
                               build_iota(b, size_of(b, shifts, 2)), build_size(b, weight, 3));
    taps = build_mul(b, taps, arg_as(c, names[axis][2], RUSH_I64));
    Value *corners = build_mul(b, build_iota(b, size_of(b, shifts, 3 + axis)),
                               arg_as(c, names[axis][0], RUSH_I64));
    corners = build_sub(b, corners, arg_as(c, names[axis][1], RUSH_I64));
    Value *grid = build_add(b, build_along(b, taps, 2, 5), build_along(b, corners, 3 + axis, 5));
    Value *size = build_size(b, x, 2 + axis);
    Value *place = build_add(b, build_convert(b, grid, x->dtype), shifts);
    place =
        build(b, &op_clamp,
              IN(place, build_real(b, x->dtype, -1), build_convert(b, size, x->dtype)), NO_ATTRS);
    Value *whole = build_unary(b, "floor", place), *fraction = build_sub(b, place, whole);
    whole = build_masked(b, whole, build_unary(b, "isnan", whole), 0);
    return (Places){build_by(b, "add", build_convert(b, whole, RUSH_I64), 1),
                    {build_from_one(b, fraction), fraction}};
}

/* Each sample, with the channels of its offset group as a last axis. */
static Value *deformed_samples(Call *c, Value *x, Value *weight) {
    Builder *b = c->b;
    Size groups = arg_size(c, "offset_groups", SIZE(1));
    Size taps = size_mul(b, size_of(b, weight, 2), size_of(b, weight, 3));
    Value *offsets = build_unflatten(b, arg_as(c, "offset", x->dtype), 1, SIZE(2));
    offsets = build_unflatten(b, offsets, 1, taps);
    Places down = places_along(c, 0, x, weight, offsets);
    Places across = places_along(c, 1, x, weight, offsets);
    if (arg_bool(c, "use_mask", false))
        for (int i = 0; i < 2; i++)
            down.weights[i] = build_mul(b, down.weights[i],
                                        build_unflatten(b, arg_as(c, "mask", x->dtype), 1, taps));

    /* One row of channels for each pixel of each image and offset group. */
    for (int axis = 2; axis < 4; axis++)
        x = build_pad_axis(b, x, axis, SIZE(1), SIZE(2));
    Value *height = build_size(b, x, 2), *width = build_size(b, x, 3);
    x = build_unflatten(b, x, 1, size_div(b, size_of(b, x, 1), groups));
    if (b->status)
        return x;
    Value *table = build_flatten(b, build_permute(b, x, (int64_t[]){0, 1, 3, 4, 2}), 0, 3);
    Size shape[] = {size_of(b, x, 0), groups, SIZE(1), SIZE(1), SIZE(1)};
    Value *rows = build_reshape(b, build_iota(b, size_mul(b, shape[0], groups)), shape, 5);
    rows = build_add(b, build_mul(b, rows, height), down.first);
    rows = build_add(b, build_mul(b, rows, width), across.first);

    Value *sum = NULL;
    for (int corner = 0; corner < 4; corner++) {
        Value *step = build_by(b, "add", build_by(b, "mul", width, corner >> 1), corner & 1);
        Value *share = build_mul(b, down.weights[corner >> 1], across.weights[corner & 1]);
        Value *term = build_mul(b, build_take(b, table, 0, build_add(b, rows, step)),
                                build_unsqueeze(b, share, 5));
        sum = sum ? build_add(b, sum, term) : term;
    }
    return sum;
}

/* The samples of each output pixel are its channels in a convolution of one tap. */
static Value *deformable_convolution(Call *c) {
    Builder *b = c->b;
    Dtype dtype = working_dtype(c->dtype);
    Value *x = arg_as(c, "input", dtype), *weight = arg_as(c, "weight", dtype);
    if (!require(c, x->rank == 4 && weight->rank == 4 && arg_tensor(c, "offset")->rank == 4,
                 "its input, weight and offsets need four axes"))
        return x;
    Value *samples = deformed_samples(c, x, weight);
    if (!require(c, samples->rank == 6, "its mask needs four axes"))
        return x;
    samples = build_flatten(b, build_permute(b, samples, (int64_t[]){0, 1, 5, 2, 3, 4}), 1, 3);
    weight = build_unsqueeze(b, build_unsqueeze(b, build_flatten(b, weight, 1, 3), 2), 3);
    static const int64_t ones[] = {1, 1}, zeros[] = {0, 0};
    Value *y = build(b, &op_conv, IN(samples, weight, arg_as(c, "bias", dtype)),
                     ATTRS(A_INTS("stride", ones, 2), A_INTS("dilation", ones, 2),
                           A_INTS("before", zeros, 2), A_INTS("after", zeros, 2),
                           A_INT("groups", arg_int(c, "groups", 1))));
    return as_result(c, y);
}

const Converter vision_converters[] = {
    {OPS("torchvision.roi_align.default"), regions, "roi_align"},
    {OPS("torchvision.roi_pool.default"), regions, "roi_pool", "max"},
    {OPS("torchvision.ps_roi_pool.default"), regions, "roi_pool", "ps_mean"},
    {OPS("torchvision.ps_roi_align.default"), regions, "roi_pool", "ps_align"},
    {OPS("torchvision.qroi_align.default"), quantized_regions, "roi_align unary binary"},
    {OPS("torchvision.nms.default"), nms, "nms"},
    {OPS("torchvision.qnms.default"), nms, "nms", .option = true},
    {OPS("torchvision.deform_conv2d.default"), deformable_convolution,
     "pad index unary binary clamp conv"},
    {0},
};
