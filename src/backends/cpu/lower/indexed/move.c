#include "backends/cpu/lower/indexed/move.h"

#include <inttypes.h>

/* Tasks that share a line take whole cache lines of it. A repeated value is spelled out as a row,
 * in each thread, up to a size. */
enum { LINE_GRANULE = 64, MOST_REPEATED_BYTES = 1 << 16, BY_DESTINATION = -1 };
enum { SHORT_LINE = 12, LINE_PIECE = 256 };

/* The loop's last axis is a line, of elements or of rows. */
typedef struct MoveStep {
    IndexedMove move; /* its strides count bytes */
    const IndexedKernels *kernels;
    MoveLine move_line;
    IndexedLine line;
    int64_t width; /* of a row, which is no longer an axis of the loop; or 0 */
    bool repeats;  /* every row holds the other tensor's one element */
    bool reverses;
    int64_t piece; /* the loop is walked once for each part of its lines, of this length */
    /* Units are `granule` points of this axis, or else the values of the index. */
    int shared_axis;
    int64_t granule;
} MoveStep;

static bool has(const IndexedMove *move, int operand) {
    return move->operands[operand].at.buffer;
}

static int64_t wrap_of(const ChosenAxis *axis) {
    return axis->wrap ? axis->size : 0;
}

/* ---- Checking ---- */

Status check_chosen(const ChosenAxis *axis, int64_t index) {
    if (index >= -wrap_of(axis) && index < axis->size)
        return NULL;
    return fail(RUSH_INVALID_ARGUMENT,
                "index %" PRId64 " is out of range for axis %d, of size %" PRId64, index,
                axis->axis, axis->size);
}

/* Looks once at an index that the loop repeats. */
static Status check_operand(const MoveStep *s, const Worker *w, int operand,
                            const ChosenAxis *axis) {
    Strided where = s->move.operands[operand];
    Loop loop = s->move.loop;
    for (int a = 0; a < loop.rank; a++)
        if (!where.strides[a])
            loop.shape[a] = 1;
    loop_simplify(&loop, (int64_t *[]){where.strides}, 1);
    int last = loop.rank - 1;
    int64_t length = loop.shape[last], step = where.strides[last];
    for (int64_t line = 0, lines = shape_elements(loop.shape, last); line < lines; line++) {
        const char *indices =
            (const char *)ref_data(w, where.at) + loop_offset(&loop, last, where.strides, line);
        if (step == sizeof(int64_t) &&
            s->kernels->within((const int64_t *)indices, length, -wrap_of(axis), axis->size))
            continue;
        for (int64_t i = 0; i < length; i++)
            TRY(check_chosen(axis, *(const int64_t *)(indices + i * step)));
    }
    return NULL;
}

static Status check_indices(const void *args, const Worker *w) {
    const MoveStep *s = args;
    if (has(&s->move, MOVE_SOURCE))
        TRY(check_operand(s, w, MOVE_SOURCE, &s->move.source));
    return node_blame(check_operand(s, w, MOVE_INDEX, &s->move.chosen), s->move.blamed);
}

/* ---- Moving ---- */

/* One task's way through its part of the loop. */
typedef struct MoveWalk {
    Loop loop;
    int64_t position[MAX_RANK];
    char *bases[MOVE_OPERANDS];
    int64_t offsets[MOVE_OPERANDS];    /* of the line at `position` */
    uint64_t first_index, index_count; /* of the rows that it moves */
    void *scratch;
} MoveWalk;

/* False after the last line, when it is back at the first. */
static inline bool next_line(MoveWalk *walk, const Strided *operands) {
    for (int axis = walk->loop.rank - 2; axis >= 0; axis--) {
        bool goes_on = ++walk->position[axis] < walk->loop.shape[axis];
        int64_t steps = goes_on ? 1 : 1 - walk->loop.shape[axis];
        for (int k = 0; k < MOVE_OPERANDS; k++)
            walk->offsets[k] += steps * operands[k].strides[axis];
        if (goes_on)
            return true;
        walk->position[axis] = 0;
    }
    return false;
}

static void move_elements(const MoveStep *s, MoveWalk *walk) {
    int64_t length = walk->loop.shape[walk->loop.rank - 1];
    do {
        char *x = walk->bases[MOVE_X] + walk->offsets[MOVE_X];
        char *other = walk->bases[MOVE_OTHER] + walk->offsets[MOVE_OTHER];
        const char *indices = walk->bases[MOVE_INDEX] + walk->offsets[MOVE_INDEX];
        if (s->reverses)
            s->kernels->reverse(other, x + *(const int64_t *)indices * s->line.stride, length);
        else
            s->move_line(&s->line, x, other, indices, length);
    } while (next_line(walk, s->move.operands));
}

/* The places in one operand of the line's rows from `first` on, as another chooses them. */
static RowPlaces places_of(const MoveStep *s, const MoveWalk *walk, int64_t first, int operand,
                           int index, const ChosenAxis *axis) {
    int last = walk->loop.rank - 1;
    RowPlaces places = {.step = s->move.operands[operand].strides[last],
                        .stride = axis->stride,
                        .index_step = s->move.operands[index].strides[last],
                        .wrap = wrap_of(axis)};
    places.first = walk->offsets[operand] + first * places.step;
    if (walk->bases[index])
        places.indices = walk->bases[index] + walk->offsets[index] + first * places.index_step;
    return places;
}

/* Keeps those of the `count` rows after the list's end that are this task's. Each is written down,
 * and only then counted or not, since a branch on it could not be predicted. */
static void keep_own_rows(const MoveWalk *walk, const RowPlaces *places, int64_t count,
                          RowList *rows) {
    const RowPlaces p = *places;
    uint64_t first_index = walk->first_index, index_count = walk->index_count;
    int64_t start = rows->count, kept = start;
    for (int64_t i = 0; i < count; i++) {
        rows->to[kept] = rows->to[start + i];
        rows->from[kept] = rows->from[start + i];
        memmove(&rows->factors[kept], &rows->factors[start + i], sizeof(float));
        int64_t index = wrapped_index(p.indices + i * p.index_step, p.wrap);
        kept += (uint64_t)index - first_index < index_count;
    }
    rows->count = kept;
}

/* Adds `count` of the line's rows, from `first` on. */
static void list_rows(const MoveStep *s, const MoveWalk *walk, int64_t first, int64_t count,
                      RowList *rows) {
    const IndexedMove *m = &s->move;
    RowPlaces x = places_of(s, walk, first, MOVE_X, MOVE_INDEX, &m->chosen);
    RowPlaces other = places_of(s, walk, first, MOVE_OTHER, MOVE_SOURCE, &m->source);
    s->kernels->locate(rows->to + rows->count, m->reads ? &other : &x, count);
    s->kernels->locate(rows->from + rows->count, m->reads ? &x : &other, count);
    if (has(m, MOVE_FACTOR)) {
        int64_t step = m->operands[MOVE_FACTOR].strides[walk->loop.rank - 1];
        const char *factors = walk->bases[MOVE_FACTOR] + walk->offsets[MOVE_FACTOR] + first * step;
        float *listed = rows->factors + rows->count;
        if (step == sizeof(float))
            memcpy(listed, factors, (size_t)count * sizeof(float));
        else
            for (int64_t i = 0; i < count; i++)
                listed[i] = *(const float *)(factors + i * step);
    }
    if (walk->index_count < (uint64_t)m->chosen.size)
        keep_own_rows(walk, &x, count, rows);
    else
        rows->count += count;
}

/* The rows pass through the thread's scratch, some columns at a time. */
static void merge_halves(const MoveStep *s, const MoveWalk *walk, const RowList *rows) {
    RowList wide = *rows;
    for (int64_t i = 0; i < rows->count; i++)
        wide.from[i] = i * WIDENED_COLUMNS * (int64_t)sizeof(float);
    for (int64_t at = 0; at < s->width; at += WIDENED_COLUMNS) {
        int64_t width = min_int(s->width - at, WIDENED_COLUMNS);
        s->kernels->widen_rows(walk->scratch, walk->bases[MOVE_OTHER] + at * sizeof(uint16_t), rows,
                               width, s->move.half == RUSH_BF16);
        s->kernels->merge_rows(walk->bases[MOVE_X] + at * sizeof(float), walk->scratch, &wide,
                               width, s->move.merge, has(&s->move, MOVE_FACTOR));
    }
}

static void move_listed(const MoveStep *s, const MoveWalk *walk, RowList *rows) {
    char *x = walk->bases[MOVE_X], *other = walk->bases[MOVE_OTHER];
    int64_t bytes = s->width * (int64_t)rush_dtype_size(s->move.dtype);
    if (s->move.reads)
        s->kernels->copy_rows(other, x, rows, bytes);
    else if (s->move.merge == MERGE_SET)
        s->kernels->copy_rows(x, other, rows, bytes);
    else if (s->move.half)
        merge_halves(s, walk, rows);
    else
        s->kernels->merge_rows(x, other, rows, s->width, s->move.merge, has(&s->move, MOVE_FACTOR));
    rows->count = 0;
}

static void move_rows(const MoveStep *s, MoveWalk *walk) {
    RowList rows;
    rows.count = 0;
    int64_t length = walk->loop.shape[walk->loop.rank - 1];
    do {
        for (int64_t first = 0, end; first < length; first = end) {
            end = min_int(length, first + LISTED_ROWS - rows.count);
            list_rows(s, walk, first, end - first, &rows);
            if (rows.count > LISTED_ROWS / 2)
                move_listed(s, walk, &rows);
        }
    } while (next_line(walk, s->move.operands));
    move_listed(s, walk, &rows);
}

static char *repeated(char *row, const char *element, size_t size, size_t count) {
    memcpy(row, element, size);
    for (size_t done = 1; done < count; done *= 2)
        memcpy(row + done * size, row, (done < count - done ? done : count - done) * size);
    return row;
}

static void move_task(const void *args, const Worker *w) {
    const MoveStep *s = args;
    const Strided *operands = s->move.operands;
    MoveWalk walk = {.loop = s->move.loop, .index_count = UINT64_MAX, .scratch = w->scratch};
    for (int k = 0; k < MOVE_OPERANDS; k++)
        walk.bases[k] = ref_data(w, operands[k].at);
    if (s->shared_axis == BY_DESTINATION) {
        walk.first_index = (uint64_t)w->first;
        walk.index_count = (uint64_t)(w->end - w->first);
    } else {
        int64_t first = w->first * s->granule, *size = &walk.loop.shape[s->shared_axis];
        *size = min_int(*size, w->end * s->granule) - first;
        for (int k = 0; k < MOVE_OPERANDS; k++)
            walk.offsets[k] = first * operands[k].strides[s->shared_axis];
    }
    if (s->repeats)
        walk.bases[MOVE_OTHER] = repeated(w->scratch, walk.bases[MOVE_OTHER],
                                          rush_dtype_size(s->move.dtype), (size_t)s->width);
    int last = walk.loop.rank - 1;
    for (int64_t left = walk.loop.shape[last]; left > 0; left -= s->piece) {
        walk.loop.shape[last] = min_int(left, s->piece);
        if (s->width)
            move_rows(s, &walk);
        else
            move_elements(s, &walk);
        for (int k = 0; k < MOVE_OPERANDS; k++)
            walk.offsets[k] += s->piece * operands[k].strides[last];
    }
}

/* ---- Planning ---- */

/* How far apart the writes along an axis lie. Those that may meet are all equally far. */
static int64_t written_stride(const IndexedMove *m, int axis) {
    int64_t stride = m->operands[m->reads ? MOVE_OTHER : MOVE_X].strides[axis];
    return stride || m->reads ? stride : m->chosen.stride;
}

static void move_axis(IndexedMove *m, int from, int to) {
    int64_t *strides[MOVE_OPERANDS];
    for (int k = 0; k < MOVE_OPERANDS; k++)
        strides[k] = m->operands[k].strides;
    loop_move_axis(&m->loop, strides, MOVE_OPERANDS, from, to);
}

/* The sort is stable, which keeps the order of the writes to one element. */
static void follow_writes(IndexedMove *m) {
    int64_t *strides[MOVE_OPERANDS];
    for (int k = 0; k < MOVE_OPERANDS; k++)
        strides[k] = m->operands[k].strides;
    for (int axis = 1; axis < m->loop.rank; axis++) {
        int to = axis;
        while (to > 0 && written_stride(m, to - 1) < written_stride(m, axis))
            to--;
        move_axis(m, axis, to);
    }
    loop_merge(&m->loop, strides, MOVE_OPERANDS);
}

static bool is_uniform(const Strided *where, const Loop *loop) {
    for (int axis = 0; axis < loop->rank; axis++)
        if (where->strides[axis] && loop->shape[axis] > 1)
            return false;
    return true;
}

/* Takes the last axis off the loop, if it is a row. */
static void find_rows(MoveStep *s) {
    IndexedMove *m = &s->move;
    const Strided *operands = m->operands;
    int last = m->loop.rank - 1;
    int64_t width = m->loop.shape[last];
    bool repeats = !m->reads && !has(m, MOVE_SOURCE) &&
                   is_uniform(&operands[MOVE_OTHER], &m->loop) &&
                   width * (int64_t)rush_dtype_size(m->dtype) <= MOST_REPEATED_BYTES;
    bool is_row = (m->reads || m->merge == MERGE_SET || m->dtype == RUSH_F32) &&
                  operands[MOVE_X].strides[last] == 1 &&
                  (operands[MOVE_OTHER].strides[last] == 1 || repeats);
    for (int k = MOVE_INDEX; k < MOVE_OPERANDS; k++)
        is_row = is_row && !operands[k].strides[last];
    if (is_row) {
        s->width = width;
        s->repeats = repeats;
        m->loop.rank--;
    } else if (has(m, MOVE_SOURCE)) {
        s->width = 1; /* only rows can be looked up */
    }
}

/* A short line, as of an image's colours, costs more to find than to move. So a longer axis takes
 * its place, in pieces that stay in the cache, unless that could reorder writes which meet. */
static void lengthen_lines(MoveStep *s) {
    IndexedMove *m = &s->move;
    int last = m->loop.rank - 1, longest = last, meeting = 0;
    for (int axis = last; axis >= 0; axis--) {
        meeting += !m->reads && !m->operands[MOVE_X].strides[axis] && m->loop.shape[axis] > 1;
        if (m->loop.shape[longest] < SHORT_LINE && m->loop.shape[axis] > m->loop.shape[longest])
            longest = axis;
    }
    s->piece = m->loop.shape[last];
    if (longest != last && meeting <= 1) {
        move_axis(m, longest, last);
        s->piece = LINE_PIECE;
    }
}

static void count_in_bytes(IndexedMove *m) {
    const Dtype dtypes[] = {[MOVE_X] = m->dtype,
                            [MOVE_OTHER] = m->half ? m->half : m->dtype,
                            [MOVE_INDEX] = RUSH_I64,
                            [MOVE_SOURCE] = RUSH_I64,
                            [MOVE_FACTOR] = RUSH_F32};
    for (int k = 0; k < MOVE_OPERANDS; k++)
        for (int axis = 0; axis < m->loop.rank; axis++)
            m->operands[k].strides[axis] *= (int64_t)rush_dtype_size(dtypes[k]);
    m->chosen.stride *= (int64_t)rush_dtype_size(dtypes[MOVE_X]);
    m->source.stride *= (int64_t)rush_dtype_size(dtypes[MOVE_OTHER]);
}

/* Tasks share an axis along which no writes can meet: the first that is long enough, or else the
 * longest. Failing that each goes through all the indices of rows, and takes those in its range. */
static void share_out(const Planner *p, MoveStep *s, Step *step) {
    const IndexedMove *m = &s->move;
    int64_t threads = plan_threads(p), size = (int64_t)rush_dtype_size(m->dtype);
    int64_t points = ELEMENTS(&m->loop),
            cycles = points * (s->width ? 8 + s->width * size / 16 : 2);
    step->units = 1;
    s->granule = m->loop.shape[0];
    for (int axis = 0; axis < m->loop.rank && step->units < 2 * threads; axis++) {
        int64_t granule = axis == m->loop.rank - 1 && !s->width ? LINE_GRANULE / size : 1;
        int64_t units = divide_up(m->loop.shape[axis], granule);
        if (units > step->units && (m->reads || m->operands[MOVE_X].strides[axis])) {
            step->units = units;
            s->shared_axis = axis;
            s->granule = granule;
        }
    }
    if (!m->reads && s->width && step->units < min_int(threads, m->chosen.size)) {
        step->units = m->chosen.size;
        s->shared_axis = BY_DESTINATION;
    }
    step->tasks = plan_tasks(p, step->units, divide_up(cycles, step->units));
    if (!m->reads && s->shared_axis != 0) /* each task is a pass over the indices */
        step->tasks = (size_t)min_int((int64_t)step->tasks, threads);
}

void plan_indexed_move(Planner *p, const char *name, const IndexedMove *move) {
    if (!ELEMENTS(&move->loop))
        return;
    MoveStep s = {.move = *move, .kernels = ISA_SELECT(indexed_kernels, plan_isa(p))};
    IndexedMove *m = &s.move;
    follow_writes(m);
    find_rows(&s);
    lengthen_lines(&s);
    count_in_bytes(m);
    int last = m->loop.rank - 1;
    int64_t size = (int64_t)rush_dtype_size(m->dtype);
    s.line = (IndexedLine){.x_step = m->operands[MOVE_X].strides[last],
                           .other_step = m->operands[MOVE_OTHER].strides[last],
                           .index_step = m->operands[MOVE_INDEX].strides[last],
                           .stride = m->chosen.stride,
                           .wrap = wrap_of(&m->chosen)};
    s.move_line = m->reads ? line_reader(m->dtype) : line_writer(m->dtype, m->merge);
    s.reverses = m->reads && m->descending && size == 4 && s.line.index_step == sizeof(int64_t) &&
                 !s.line.x_step && s.line.stride == size && s.line.other_step == size;
    Step step = {.name = name,
                 .task = move_task,
                 .scratch_bytes = s.repeats ? (uint64_t)(s.width * size) : 0,
                 .check = m->checked ? NULL : check_indices};
    if (m->half)
        step.scratch_bytes = sizeof(float[LISTED_ROWS][WIDENED_COLUMNS]);
    share_out(p, &s, &step);
    plan_step(p, step, &s, sizeof s);
}
