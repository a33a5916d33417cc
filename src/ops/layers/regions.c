/* Operators that cut boxes out of images, and bring each to one size. */
#include "ops/layers/taps.h"

#include <float.h>

enum { MAX_SAMPLES = 1 << 14 };

static const char *const pool_kinds[] = {"max", "ps_mean", "ps_align"};

static BinMethod pooling_of(const Node *node) {
    return node->op == &op_roi_align ? BIN_ALIGN : (BinMethod)CHOICE(node, "kind", pool_kinds);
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
    if (pooling_of(node) == BIN_MAX || pooling_of(node) == BIN_ALIGN || x->shape[1] == UNKNOWN)
        return NULL;
    int64_t bins = shape_elements(out->shape + 2, 2);
    REQUIRE(bins > 0 && x->shape[1] % bins == 0, "the bins do not divide the channels of %s",
            SHAPE_TEXT(x));
    out->shape[1] /= bins;
    return NULL;
}

Regions regions_of(const Node *node, const int64_t *shape) {
    const int64_t *bins = rush_attr_ints(node, "size");
    BinMethod method = pooling_of(node);
    return (Regions){.method = method,
                     .aligned = method == BIN_ALIGN ? rush_attr_int(node, "aligned") != 0
                                                    : method == BIN_PS_ALIGN,
                     .float64 = real_dtype(node->inputs[0]) == RUSH_F64,
                     .scale = rush_attr_real(node, "scale"),
                     .sampling = rush_attr_int(node, "sampling"),
                     .batch = shape[0],
                     .sizes = {shape[2], shape[3]},
                     .bins = {bins[0], bins[1]}};
}

/* As `narrow`. */
static double rounded(const Regions *r, double value) {
    return r->float64 ? value : (float)value;
}

BoxSide box_side(const Regions *r, const double fields[BOX_FIELDS], int side) {
    double scale = rounded(r, r->scale), start = rounded(r, fields[2 - side] * scale);
    double end = rounded(r, fields[4 - side] * scale), length;
    if (!regions_align(r)) {
        start = round(start);
        length = fmax(round(end) - start + (r->method == BIN_MAX), 1);
    } else if (r->aligned) {
        start = rounded(r, start - 0.5);
        length = rounded(r, rounded(r, end - 0.5) - start);
    } else {
        length = rounded(r, fmax(end - start, 1));
    }
    double bin = rounded(r, length / (double)r->bins[side]);
    return (BoxSide){start, bin, r->sampling > 0 ? (double)r->sampling : ceil(bin), r->sizes[side]};
}

Status check_box(const Regions *r, int64_t number, const double fields[BOX_FIELDS]) {
    REQUIRE(fields[0] > -1 && trunc(fields[0]) < (double)r->batch,
            "box %" PRId64 " is in image %.0f of a batch of %" PRId64, number, trunc(fields[0]),
            r->batch);
    for (int side = 0; regions_align(r) && side < 2; side++)
        REQUIRE(!(box_side(r, fields, side).samples > MAX_SAMPLES),
                "box %" PRId64 " needs over %d samples across a bin", number, MAX_SAMPLES);
    return NULL;
}

bool sample_taps(const Regions *r, const BoxSide *side, int64_t bin, int64_t sample, Tap taps[2]) {
    double edge = rounded(r, side->start + rounded(r, side->bin * (double)bin));
    double inset = rounded(r, rounded(r, ((double)sample + 0.5) * side->bin) / side->samples);
    double position = rounded(r, edge + inset);
    int64_t low = clamp_position(position, side->size - 1);
    double fraction = low == side->size - 1 ? 0 : fmax(position, 0) - (double)low;
    taps[0] = (Tap){low, 1 - fraction};
    taps[1] = (Tap){min_int(low + 1, side->size - 1), fraction};
    return position >= -1 && position <= (double)side->size;
}

/* torchvision's ps_roi_align gives NaN for a box of no width. */
double sample_divisor(const Regions *r, const BoxSide sides[2]) {
    double samples = sides[0].samples * sides[1].samples;
    return r->method == BIN_ALIGN && !(samples >= 1) ? 1 : samples;
}

/* torchvision's ps_roi_pool never reads the image's last row and column. */
void bin_span(const Regions *r, const BoxSide *side, int64_t bin, int64_t span[2]) {
    int64_t most = side->size - (r->method == BIN_PS_MEAN);
    span[0] = clamp_position(side->start + floor(rounded(r, (double)bin * side->bin)), most);
    span[1] = clamp_position(side->start + ceil(rounded(r, (double)(bin + 1) * side->bin)), most);
}

/* One bin of a box, in `count` channels: the first begins at `plane`, and they lie `stride` apart.
 */
typedef struct Bin {
    const Tensor *x;
    const BoxSide *sides;
    int64_t row, column, plane, stride, count;
} Bin;

static void sample_bin(const Regions *r, const Bin *bin, double *means) {
    const BoxSide *sides = bin->sides;
    int64_t rows = clamp_position(sides[0].samples, MAX_SAMPLES);
    int64_t columns = clamp_position(sides[1].samples, MAX_SAMPLES);
    memset(means, 0, bin->count * sizeof *means);
    for (int64_t sample = 0; sample < rows * columns; sample++) {
        Tap down[2], across[2], taps[4];
        if (!sample_taps(r, &sides[0], bin->row, sample / columns, down) ||
            !sample_taps(r, &sides[1], bin->column, sample % columns, across))
            continue;
        for (int i = 0; i < 4; i++)
            taps[i] = (Tap){down[i / 2].at * sides[1].size + across[i % 2].at,
                            down[i / 2].weight * across[i % 2].weight};
        for (int64_t c = 0; c < bin->count; c++)
            means[c] += sum_taps(bin->x, bin->plane + c * bin->stride, taps, 4);
    }
    for (int64_t c = 0; c < bin->count; c++)
        means[c] /= sample_divisor(r, sides);
}

/* An empty bin gives 0, and a maximum passes over NaN. */
static void pool_bin(const Regions *r, const Bin *bin, double *results) {
    bool max = r->method == BIN_MAX;
    int64_t rows[2], columns[2];
    bin_span(r, &bin->sides[0], bin->row, rows);
    bin_span(r, &bin->sides[1], bin->column, columns);
    int64_t area = max_int(rows[1] - rows[0], 0) * max_int(columns[1] - columns[0], 0);
    for (int64_t c = 0; c < bin->count; c++) {
        double total = max ? -FLT_MAX : 0;
        for (int64_t row = rows[0]; row < rows[1]; row++)
            for (int64_t column = columns[0]; column < columns[1]; column++) {
                double pixel = get_real(bin->x, bin->plane + c * bin->stride +
                                                    row * bin->sides[1].size + column);
                total = max ? fmax(total, pixel) : total + pixel;
            }
        results[c] = !area ? 0 : max ? total : total / (double)area;
    }
}

static Status regions_reference(const Node *node, const Evaluation *e) {
    const Tensor *x = e->in[0], *y = e->out[0];
    const Regions r = regions_of(node, x->shape);
    bool by_position = regions_by_position(&r);
    Lines from = lines_along(x, 1), to = lines_along(y, 1);
    double *results = ARENA_NEW(e->arena, double, to.length);
    if (!results)
        return out_of_memory();
    for (int64_t box = 0; to.inner && box < to.outer; box++) {
        double fields[BOX_FIELDS];
        for (int i = 0; i < BOX_FIELDS; i++)
            fields[i] = get_real(e->in[1], box * BOX_FIELDS + i);
        TRY(check_box(&r, box, fields));
        int64_t image = (int64_t)fields[0];
        const BoxSide sides[] = {box_side(&r, fields, 0), box_side(&r, fields, 1)};
        for (int64_t i = 0; to.length && i < to.inner; i++) {
            Bin bin = {.x = x,
                       .sides = sides,
                       .row = i / y->shape[3],
                       .column = i % y->shape[3],
                       .plane = (image * from.length + (by_position ? i : 0)) * from.inner,
                       .stride = (by_position ? to.inner : 1) * from.inner,
                       .count = to.length};
            (regions_align(&r) ? sample_bin : pool_bin)(&r, &bin, results);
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
