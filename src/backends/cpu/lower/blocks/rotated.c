/* rotated_matmul and rotated_index. */
#include "backends/cpu/lower/blocks/rotated.h"

#include "backends/cpu/kernels/narrow/rotated.h"

typedef struct RotatedStep {
    const RotatedKernels *kernels;
    Ref reals, gains, x; /* `x` has their RoundedGroups, by group and then by row */
    int64_t rows, depth, groups, strip_rows;
    int64_t units; /* of all siblings. Each is a panel, or a few that are read side by side */
    /* With experts, the rows of `x` are sorted by those. These are each one's place in `reals`, and
     * where each expert's rows end. */
    Ref experts, places, ends;
    int64_t matrices;
    struct RotatedSibling {
        Ref weights, bias, y;
        int64_t bits, columns, units;
    } siblings[MOST_SIBLINGS];
} RotatedStep;

static Status sort_rows(const void *args, const Worker *w) {
    const RotatedStep *s = args;
    const int64_t *experts = ref_data(w, s->experts);
    int64_t *places = ref_data(w, s->places), *ends = ref_data(w, s->ends);
    TRY(rotated_check_experts(experts, s->rows, s->matrices));
    memset(ends, 0, (size_t)(s->matrices + 1) * sizeof *ends);
    for (int64_t row = 0; row < s->rows; row++)
        ends[experts[row] + 1]++;
    for (int64_t i = 0; i < s->matrices; i++)
        ends[i + 1] += ends[i];
    for (int64_t row = 0; row < s->rows; row++)
        places[ends[experts[row]]++] = row;
    return NULL;
}

/* The slack after the last row is filled too, since stray bytes might be slow as floats. */
static void round_task(const void *args, const Worker *w) {
    const RotatedStep *s = args;
    const float *reals = ref_data(w, s->reals), *gains = ref_data(w, s->gains);
    const int64_t *places = ref_data(w, s->places);
    RoundedGroup *x = ref_data(w, s->x);
    for (int64_t unit = w->first; unit < w->end; unit++) {
        int64_t row = unit / s->groups, k = unit % s->groups * ROTATED_GROUP;
        s->kernels->round(&x[unit % s->groups * s->rows + row],
                          reals + (places ? places[row] : row) * s->depth + k, gains + k,
                          min_int(ROTATED_GROUP, s->depth - k));
    }
    if (w->first == 0 && s->rows > 2)
        memset(x + s->groups * s->rows, 0, ROTATED_ROW_SLACK * sizeof *x);
}

static void multiply_panel(const RotatedStep *s, const Worker *w, int64_t matrix, int64_t panel,
                           int64_t row, int64_t end) {
    const struct RotatedSibling *sibling = s->siblings;
    for (; panel >= sibling->units; sibling++)
        panel -= sibling->units;
    int64_t column = panel * ROTATED_PANEL, panels = divide_up(sibling->columns, ROTATED_PANEL);
    const int64_t *places = element_at(w, s->places, RUSH_I64, row);
    s->kernels->multiply(&(RotatedProduct){
        .panel = element_at(w, sibling->weights, RUSH_U8,
                            (matrix * panels + panel) * rotated_bytes(sibling->bits, s->depth)),
        .bits = sibling->bits,
        .depth = s->depth,
        .columns = sibling->columns - column,
        .apart = sibling->units * ROTATED_PANEL,
        .x = (const RoundedGroup *)ref_data(w, s->x) + row,
        .rows = min_int(s->strip_rows, end - row),
        .x_stride = s->rows,
        .bias = element_at(w, sibling->bias, RUSH_F32, column),
        .y = element_at(w, sibling->y, RUSH_F32, (places ? 0 : row * sibling->columns) + column),
        .y_stride = sibling->columns,
        .places = places,
    });
}

/* Of one strip of rows after another. */
static void product_task(const void *args, const Worker *w) {
    const RotatedStep *s = args;
    for (int64_t unit = w->first; unit < w->end; unit++)
        multiply_panel(s, w, 0, unit % s->units, unit / s->units * s->strip_rows, s->rows);
}

/* Each takes its units of every expert, since only the run shows which of them have rows. */
static void experts_task(const void *args, const Worker *w) {
    const RotatedStep *s = args;
    const int64_t *ends = ref_data(w, s->ends);
    for (int64_t matrix = 0; matrix < s->matrices; matrix++)
        for (int64_t row = matrix ? ends[matrix - 1] : 0; row < ends[matrix]; row += s->strip_rows)
            for (int64_t panel = w->first; panel < w->end; panel++)
                multiply_panel(s, w, matrix, panel, row, ends[matrix]);
}

void plan_rotated_matmuls(Planner *p, const Node *const *siblings, size_t count) {
    const Node *first = siblings[0];
    const Value *x = first->inputs[0], *experts = first->inputs[ROTATED_EXPERTS];
    RotatedStep s = {
        .kernels = ISA_SELECT(rotated_kernels, plan_isa(p)),
        .reals = plan_input(p, x, ROW_MAJOR).at,
        .gains = plan_input(p, first->inputs[ROTATED_GAINS], ROW_MAJOR).at,
        .rows = shape_elements(x->shape, x->rank - 1),
        .depth = x->shape[x->rank - 1],
        .experts = plan_input(p, experts, ROW_MAJOR).at,
    };
    s.matrices = experts ? rush_attr_int(first, "matrices") : 1;
    int64_t streams = s.rows <= FEW_ROTATED_ROWS * s.matrices ? MOST_STREAMS : 1;
    for (size_t i = 0; i < count; i++) {
        struct RotatedSibling *sibling = &s.siblings[i];
        sibling->weights = plan_input(p, siblings[i]->inputs[ROTATED_WEIGHTS], ROW_MAJOR).at;
        sibling->bias = plan_input(p, siblings[i]->inputs[ROTATED_BIAS], ROW_MAJOR).at;
        sibling->y = plan_output(p, siblings[i]->outputs[0], ROW_MAJOR).at;
        sibling->bits = rush_attr_int(siblings[i], "bits");
        sibling->columns = rush_attr_int(siblings[i], "columns");
        s.units += sibling->units = divide_up(sibling->columns, streams * ROTATED_PANEL);
    }
    s.groups = divide_up(s.depth, ROTATED_GROUP);
    s.x = plan_buffer(p, (uint64_t)(s.groups * s.rows + ROTATED_ROW_SLACK) * sizeof(RoundedGroup));
    s.strip_rows = round_up(even_block(s.rows, MOST_ROTATED_ROWS), ROTATED_ROW_SLACK);
    if (experts) {
        s.places = plan_buffer(p, (uint64_t)s.rows * sizeof(int64_t));
        s.ends = plan_buffer(p, (uint64_t)(s.matrices + 1) * sizeof(int64_t));
    }
    plan_step(p,
              (Step){"rotate and round", round_task, s.rows * s.groups, 2 * (int64_t)ROTATED_GROUP,
                     .check = experts ? sort_rows : NULL},
              &s, sizeof s);
    int64_t strips = experts ? 1 : divide_up(s.rows, s.strip_rows);
    Step step = {s.siblings[0].bits == 4   ? "int4 matmul"
                 : s.siblings[0].bits == 6 ? "int6 matmul"
                                           : "int8 matmul",
                 experts ? experts_task : product_task, strips * s.units,
                 .cycles = streams * (s.rows / strips + 3) * s.depth / 2};
    plan_step(p, step, &s, sizeof s);
}

static void lower_matmul(Planner *p, const Node *node) {
    plan_rotated_matmuls(p, &node, 1);
}

const Lowering lowering_rotated_matmul = {.lower = lower_matmul};

typedef struct RotatedLookup {
    Ref indices, weights, gains, y;
    int64_t count, bits, size, depth;
    bool wrap;
} RotatedLookup;

static Status check_indices(const void *args, const Worker *w) {
    const RotatedLookup *s = args;
    const int64_t *indices = ref_data(w, s->indices);
    for (int64_t i = 0; i < s->count; i++)
        TRY(check_row_index(indices[i], s->size, s->wrap));
    return NULL;
}

static void lookup_task(const void *args, const Worker *w) {
    const RotatedLookup *s = args;
    const int64_t *indices = ref_data(w, s->indices);
    const float *gains = ref_data(w, s->gains);
    float *y = ref_data(w, s->y), *row = w->scratch;
    for (int64_t i = w->first; i < w->end; i++) {
        int64_t index = indices[i] < 0 ? indices[i] + s->size : indices[i];
        rotated_unpack_row(row,
                           element_at(w, s->weights, RUSH_U8,
                                      index / ROTATED_PANEL * rotated_bytes(s->bits, s->depth)),
                           index % ROTATED_PANEL, s->bits, s->depth);
        for (int64_t k = 0; k < s->depth; k++)
            y[i * s->depth + k] = row[k] * gains[k];
    }
}

static void lower_index(Planner *p, const Node *node) {
    RotatedLookup s = {.count = ELEMENTS(node->inputs[0]),
                       .bits = rush_attr_int(node, "bits"),
                       .size = rush_attr_int(node, "columns"),
                       .depth = rush_attr_int(node, "depth"),
                       .wrap = rush_attr_int(node, "wrap")};
    s.indices = plan_input(p, node->inputs[0], ROW_MAJOR).at;
    s.weights = plan_input(p, node->inputs[ROTATED_WEIGHTS], ROW_MAJOR).at;
    s.gains = plan_input(p, node->inputs[ROTATED_GAINS], ROW_MAJOR).at;
    s.y = plan_output(p, node->outputs[0], ROW_MAJOR).at;
    Step step = {node->op_name,
                 lookup_task,
                 s.count,
                 12 * s.depth,
                 .scratch_bytes = (uint64_t)round_up(s.depth, ROTATED_BLOCK) * sizeof(float),
                 .check = check_indices};
    plan_step(p, step, &s, sizeof s);
}

const Lowering lowering_rotated_index = {.lower = lower_index};
