/* roi_align and roi_pool. A unit of work is a box, whose bins are computed channels-last and then
 * transposed. */
#include "backends/cpu/kernels/image/regions.h"

#include "backends/cpu/kernels/copy.h"
#include "backends/cpu/plan/lowering.h"
#include "ops/sample.h"

typedef struct RegionPooling {
    const RegionKernels *kernels;
    CopyBlock copy;
    Regions regions;
    Ref x, boxes, out;
    int64_t box_count, channels;      /* of the output */
    int64_t image_stride, bin_stride; /* the second is 0 unless each bin has channels of its own */
    int64_t room[2];                  /* for the taps of one bin along each side */
    size_t taps_at, counts_at;        /* in the scratch, after a box's bins */
} RegionPooling;

static void read_box(const RegionPooling *s, const Worker *w, int64_t box,
                     double fields[BOX_FIELDS]) {
    const float *boxes = ref_data(w, s->boxes);
    for (int i = 0; i < BOX_FIELDS; i++)
        fields[i] = boxes[box * BOX_FIELDS + i];
}

static Status check_boxes(const void *args, const Worker *w) {
    const RegionPooling *s = args;
    for (int64_t box = 0; box < s->box_count; box++) {
        double fields[BOX_FIELDS];
        read_box(s, w, box, fields);
        TRY(check_box(&s->regions, box, fields));
    }
    return NULL;
}

/* Samples share their pixels. A weight of 0 stays apart, since it makes NaN of an infinity. */
static int64_t add_tap(BinTap *taps, int64_t count, BinTap tap) {
    for (int64_t i = count - 1; i >= 0; i--)
        if (taps[i].offset == tap.offset && (taps[i].weight == 0) == (tap.weight == 0)) {
            taps[i].weight += tap.weight;
            return count;
        }
    taps[count] = tap;
    return count + 1;
}

/* Returns how many there are. Pixels are `stride` apart. */
static int64_t find_taps(const Regions *r, const BoxSide *side, int64_t bin, int64_t stride,
                         BinTap *taps) {
    int64_t count = 0;
    if (!regions_align(r)) {
        int64_t span[2];
        bin_span(r, side, bin, span);
        for (int64_t at = span[0]; at < span[1]; at++)
            taps[count++] = (BinTap){at * stride, 1};
        return count;
    }
    for (int64_t sample = 0; (double)sample < side->samples; sample++) {
        Tap pair[2];
        bool inside = sample_taps(r, side, bin, sample, pair);
        for (int i = 0; inside && i < 2; i++)
            count = add_tap(taps, count, (BinTap){pair[i].at * stride, (float)pair[i].weight});
    }
    return count;
}

static void pool_box(const RegionPooling *s, const Worker *w, const double *fields, float *to) {
    const Regions *r = &s->regions;
    const float *x = element_at(w, s->x, RUSH_F32, (int64_t)fields[0] * s->image_stride);
    BinTap *rows = (BinTap *)((char *)w->scratch + s->taps_at), *columns = rows + s->room[0];
    int64_t *column_counts = (int64_t *)((char *)w->scratch + s->counts_at);
    const BoxSide sides[] = {box_side(r, fields, 0), box_side(r, fields, 1)};
    for (int64_t j = 0; j < r->bins[1]; j++)
        column_counts[j] = find_taps(r, &sides[1], j, s->channels, columns + j * s->room[1]);
    for (int64_t i = 0; i < r->bins[0]; i++) {
        int64_t row_count = find_taps(r, &sides[0], i, r->sizes[1] * s->channels, rows);
        for (int64_t j = 0; j < r->bins[1]; j++, to += s->channels) {
            BinTaps bin = {rows, columns + j * s->room[1], row_count, column_counts[j]};
            int64_t area = bin.row_count * bin.column_count;
            /* The mean of no pixels is 0, which is also what an empty maximum gives. */
            (r->method == BIN_MAX && area ? s->kernels->max : s->kernels->mean)(
                to, x + (i * r->bins[1] + j) * s->bin_stride, s->channels, &bin,
                regions_align(r) ? (float)sample_divisor(r, sides) : (float)max_int(area, 1));
        }
    }
}

static void box_task(const void *args, const Worker *w) {
    const RegionPooling *s = args;
    int64_t bins = s->regions.bins[0] * s->regions.bins[1];
    for (int64_t box = w->first; box < w->end; box++) {
        double fields[BOX_FIELDS];
        read_box(s, w, box, fields);
        pool_box(s, w, fields, w->scratch);
        s->copy(element_at(w, s->out, RUSH_F32, box * s->channels * bins), (int64_t[]){bins, 1},
                w->scratch, (int64_t[]){1, s->channels}, s->channels, bins, sizeof(float));
    }
}

/* For the position-sensitive kinds: a channels-last image for each bin. */
static Ref plan_bin_images(Planner *p, const Value *x, int64_t bins) {
    int64_t pixels = x->shape[2] * x->shape[3], channels = x->shape[1] / bins;
    int64_t shape[] = {x->shape[0], channels, bins, pixels}, image = x->shape[1] * pixels;
    Strided from = {plan_input(p, x, ROW_MAJOR).at, {image, bins * pixels, pixels, 1}};
    Strided to = {plan_buffer(p, BYTES(x)), {image, 1, pixels * channels, channels}};
    plan_copy(p, to, from, shape, 4, sizeof(float));
    return to.at;
}

static void lower_regions(Planner *p, const Node *node) {
    const Value *x = node->inputs[0], *y = node->outputs[0];
    RegionPooling s = {.kernels = ISA_SELECT(region_kernels, plan_isa(p)),
                       .copy = ISA_SELECT(copy_kernels, plan_isa(p))->block,
                       .regions = regions_of(node, x->shape),
                       .box_count = y->shape[0],
                       .channels = y->shape[1],
                       .image_stride = shape_elements(x->shape + 1, 3)};
    const Regions *r = &s.regions;
    int64_t bins = r->bins[0] * r->bins[1];
    bool by_position = regions_by_position(r);
    s.bin_stride = by_position ? s.image_stride / bins : 0;
    s.x = by_position ? plan_bin_images(p, x, bins) : plan_input(p, x, CHANNELS_LAST).at;
    s.boxes = plan_input(p, node->inputs[1], ROW_MAJOR).at;
    s.out = plan_output(p, y, ROW_MAJOR).at;
    for (int i = 0; i < 2; i++)
        s.room[i] = 2 * (regions_align(r) && r->sampling > 0 ? min_int(r->sampling, r->sizes[i])
                                                             : r->sizes[i]);
    s.taps_at = align_up((size_t)(bins * s.channels) * sizeof(float), MEMORY_ALIGNMENT);
    s.counts_at = s.taps_at + (size_t)(s.room[0] + r->bins[1] * s.room[1]) * sizeof(BinTap);
    Step step = {node->op == &op_roi_align ? "roi_align" : "roi_pool",
                 box_task,
                 s.box_count,
                 bins * (2 * s.channels + 50),
                 .scratch_bytes = s.counts_at + (uint64_t)r->bins[1] * sizeof(int64_t),
                 .check = check_boxes};
    plan_step(p, step, &s, sizeof s);
}

const Lowering lowering_regions = {.accept = accept_f32, .lower = lower_regions};
