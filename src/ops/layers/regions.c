/* Operators that cut boxes out of images, and bring each to one size. */
#include "ops/layers/taps.h"

#include <float.h>

enum { BOX_FIELDS = 5, MAX_SAMPLES = 1 << 14 };

/* The position-sensitive kinds read a channel of their own for each bin. */
typedef enum BinMethod { MAX, PS_MEAN, PS_ALIGN, ALIGN } BinMethod;
static const char *const pool_kinds[] = {"max", "ps_mean", "ps_align"};

static BinMethod pooling_of(const Node *node) {
    return node->op == &op_roi_align ? ALIGN : (BinMethod)CHOICE(node, "kind", pool_kinds);
}

static Status regions_infer(const Node *node, Value *out) {
    const Value *x = node->inputs[0], *boxes = node->inputs[1];
    if (node->op == &op_roi_pool)
        TRY(CHECK_CHOICE(node, "kind", pool_kinds));
    TRY(check_operands(node, 0, 2, FLOATS));
    REQUIRE(x->rank == 4 && x->shape[2] && x->shape[3], "%s is not a batch of images",
            SHAPE_TEXT(x));
    TRY(check_shape(boxes, "list of boxes", (int64_t[]){UNKNOWN, BOX_FIELDS}, 2));
    set_type_of(out, x);
    out->shape[0] = boxes->shape[0];
    TRY(read_sizes(rush_attr_find(node, "size"), 0, 2, out->shape + 2));
    if (pooling_of(node) == MAX || pooling_of(node) == ALIGN || x->shape[1] == UNKNOWN)
        return NULL;
    int64_t bins = shape_elements(out->shape + 2, 2);
    REQUIRE(bins > 0 && x->shape[1] % bins == 0, "the bins do not divide the channels of %s",
            SHAPE_TEXT(x));
    out->shape[1] /= bins;
    return NULL;
}

/* One side of a box, cut into bins. For the kinds that align, each holds `samples` evenly spaced
 * points. */
typedef struct BoxSide {
    double start, bin, samples;
    int64_t size;
} BoxSide;

static Status read_side(const Node *node, const Evaluation *e, int64_t box, int axis,
                        BoxSide *side) {
    const Tensor *x = e->in[0];
    BinMethod pooling = pooling_of(node);
    int64_t field = box * BOX_FIELDS + 4 - axis, sampling = rush_attr_int(node, "sampling");
    double scale = narrow(x, rush_attr_real(node, "scale"));
    double start = narrow(x, get_real(e->in[1], field) * scale);
    double end = narrow(x, get_real(e->in[1], field + 2) * scale), length;
    if (pooling == MAX || pooling == PS_MEAN) {
        start = round(start);
        length = fmax(round(end) - start + (pooling == MAX), 1);
    } else if (pooling == PS_ALIGN || rush_attr_int(node, "aligned")) {
        start = narrow(x, start - 0.5);
        length = narrow(x, narrow(x, end - 0.5) - start);
    } else {
        length = narrow(x, fmax(end - start, 1));
    }
    double bin = narrow(x, length / (double)e->out[0]->shape[axis]);
    *side = (BoxSide){start, bin, sampling > 0 ? (double)sampling : ceil(bin), x->shape[axis]};
    REQUIRE(pooling == MAX || pooling == PS_MEAN || !(side->samples > MAX_SAMPLES),
            "box %" PRId64 " needs over %d samples across a bin", box, MAX_SAMPLES);
    return NULL;
}

/* One bin of a box, in `count` channels: the first begins at `plane`, and they lie `stride` apart.
 */
typedef struct Bin {
    const Tensor *x;
    const BoxSide *sides;
    int64_t row, column, plane, stride, count;
} Bin;

/* False if the point lies more than a pixel outside the image. */
static bool side_taps(const Tensor *x, const BoxSide *side, int64_t bin, int64_t sample,
                      Tap taps[2]) {
    double edge = narrow(x, side->start + narrow(x, side->bin * (double)bin));
    double inset = narrow(x, narrow(x, ((double)sample + 0.5) * side->bin) / side->samples);
    double position = narrow(x, edge + inset);
    int64_t low = clamp_position(position, side->size - 1);
    double fraction = low == side->size - 1 ? 0 : fmax(position, 0) - (double)low;
    taps[0] = (Tap){low, 1 - fraction};
    taps[1] = (Tap){min_int(low + 1, side->size - 1), fraction};
    return position >= -1 && position <= (double)side->size;
}

static void sample_bin(const Bin *bin, BinMethod pooling, double *means) {
    const BoxSide *sides = bin->sides;
    int64_t rows = clamp_position(sides[0].samples, MAX_SAMPLES);
    int64_t columns = clamp_position(sides[1].samples, MAX_SAMPLES);
    memset(means, 0, bin->count * sizeof *means);
    for (int64_t sample = 0; sample < rows * columns; sample++) {
        Tap down[2], across[2], taps[4];
        if (!side_taps(bin->x, &sides[0], bin->row, sample / columns, down) ||
            !side_taps(bin->x, &sides[1], bin->column, sample % columns, across))
            continue;
        for (int i = 0; i < 4; i++)
            taps[i] = (Tap){down[i / 2].at * sides[1].size + across[i % 2].at,
                            down[i / 2].weight * across[i % 2].weight};
        for (int64_t c = 0; c < bin->count; c++)
            means[c] += sum_taps(bin->x, bin->plane + c * bin->stride, taps, 4);
    }
    /* torchvision's ps_roi_align gives NaN for a box of no width. */
    double samples = sides[0].samples * sides[1].samples;
    for (int64_t c = 0; c < bin->count; c++)
        means[c] /= pooling == ALIGN ? fmax(samples, 1) : samples;
}

/* The first whole pixel of a bin along one side, and the one after its last. torchvision's
 * ps_roi_pool never reads the image's last row and column. */
static void bin_span(const Bin *bin, BinMethod pooling, int side, int64_t span[2]) {
    const BoxSide *s = &bin->sides[side];
    double place = (double)(side ? bin->column : bin->row);
    int64_t most = s->size - (pooling == PS_MEAN);
    span[0] = clamp_position(s->start + floor(narrow(bin->x, place * s->bin)), most);
    span[1] = clamp_position(s->start + ceil(narrow(bin->x, (place + 1) * s->bin)), most);
}

/* An empty bin gives 0, and a maximum passes over NaN. */
static void pool_bin(const Bin *bin, BinMethod pooling, double *results) {
    int64_t rows[2], columns[2];
    bin_span(bin, pooling, 0, rows);
    bin_span(bin, pooling, 1, columns);
    int64_t area = max_int(rows[1] - rows[0], 0) * max_int(columns[1] - columns[0], 0);
    for (int64_t c = 0; c < bin->count; c++) {
        double total = pooling == MAX ? -FLT_MAX : 0;
        for (int64_t row = rows[0]; row < rows[1]; row++)
            for (int64_t column = columns[0]; column < columns[1]; column++) {
                double pixel = get_real(bin->x, bin->plane + c * bin->stride +
                                                    row * bin->sides[1].size + column);
                total = pooling == MAX ? fmax(total, pixel) : total + pixel;
            }
        results[c] = !area ? 0 : pooling == MAX ? total : total / (double)area;
    }
}

static Status regions_reference(const Node *node, const Evaluation *e) {
    const Tensor *x = e->in[0], *y = e->out[0];
    BinMethod pooling = pooling_of(node);
    bool by_position = pooling == PS_MEAN || pooling == PS_ALIGN;
    Lines from = lines_along(x, 1), to = lines_along(y, 1);
    double *results = ARENA_NEW(e->arena, double, to.length);
    if (!results)
        return out_of_memory();
    for (int64_t box = 0; to.inner && box < to.outer; box++) {
        int64_t image = get_int(e->in[1], box * BOX_FIELDS);
        REQUIRE(image >= 0 && image < x->shape[0],
                "box %" PRId64 " is in image %" PRId64 " of a batch of %" PRId64, box, image,
                x->shape[0]);
        BoxSide sides[2];
        TRY(read_side(node, e, box, 2, &sides[0]));
        TRY(read_side(node, e, box, 3, &sides[1]));
        for (int64_t i = 0; to.length && i < to.inner; i++) {
            Bin bin = {.x = x,
                       .sides = sides,
                       .row = i / y->shape[3],
                       .column = i % y->shape[3],
                       .plane = (image * from.length + (by_position ? i : 0)) * from.inner,
                       .stride = (by_position ? to.inner : 1) * from.inner,
                       .count = to.length};
            (pooling == MAX || pooling == PS_MEAN ? pool_bin : sample_bin)(&bin, pooling, results);
            for (int64_t c = 0; c < to.length; c++)
                put_real(y, (box * to.length + c) * to.inner + i, results[c]);
        }
    }
    return NULL;
}

const Op op_roi_align = {
    .name = "roi_align",
    ARITY(2, 1),
    .attrs = ATTR_SPECS({"size", ATTR_INTS}, {"scale", ATTR_REAL}, {"sampling", ATTR_INT},
                        {"aligned", ATTR_INT}),
    .infer = regions_infer,
    .reference = regions_reference,
};

const Op op_roi_pool = {
    .name = "roi_pool",
    ARITY(2, 1),
    .attrs = ATTR_SPECS({"kind", ATTR_TEXT}, {"size", ATTR_INTS}, {"scale", ATTR_REAL},
                        {"sampling", ATTR_INT}),
    .infer = regions_infer,
    .reference = regions_reference,
};
