#include "generate/emitter.h"

#include "operators.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum {
    MAX_LANES = 8,
    BLOCK_THREADS = 128,
    /* With fewer threads than this, a kernel's time is that of one thread. */
    FEW_THREADS = 16384,
    /* Larger constants are tables, of which little is read. */
    MAX_PREFETCH_BYTES = 8 << 20,
};

typedef struct SourceLine {
    struct SourceLine *next;
    const char *text;
    int depth;
} SourceLine;

/* A value whose code is written already. It has a place, or a term for one point or for any. */
typedef struct Known {
    struct Known *next;
    int depth;
    const rush_value *value;
    GpuPlace place;
    CodeTerm term;
    bool anywhere;
    Point point;
} Known;

static void add_line(Emitter *e, const char *text) {
    SourceLine *line = NEW(e->arena, SourceLine, 1);
    *line = (SourceLine){.text = text, .depth = e->depth};
    *e->last_line = line;
    e->last_line = &line->next;
}

void emit(Emitter *e, const char *pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    add_line(e, format_list(e->arena, pattern, arguments));
    va_end(arguments);
}

void open_block(Emitter *e, const char *pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    emit(e, "%s {", format_list(e->arena, pattern, arguments));
    va_end(arguments);
    e->depth++;
}

void close_block(Emitter *e, const char *after) {
    e->depth--;
    while (e->known && e->known->depth > e->depth)
        e->known = e->known->next;
    emit(e, "}%s", after);
}

const IndexSum *open_loop(Emitter *e, int64_t extent, int unroll) {
    const char *name = new_name(e, 'k');
    emit(e, "#pragma unroll %d", unroll);
    open_block(e, "for (idx %s = 0; %s < %" PRId64 "; %s++)", name, name, extent, name);
    return index_define(e, extent, "%s", name);
}

const char *new_name(Emitter *e, char letter) {
    return format(e->arena, "%c%d", letter, e->names++);
}

CodeTerm define(Emitter *e, const char *type, bool varies, const char *pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    const char *text = format_list(e->arena, pattern, arguments);
    va_end(arguments);
    const char *name = new_name(e, 't');
    if (!varies || e->lanes == 1) {
        emit(e, "const %s %s = %s;", type, name, text);
        return (CodeTerm){name, false};
    }
    emit(e, "%s %s[V]; EACH %s[l] = %s;", type, name, name, text);
    return (CodeTerm){format(e->arena, "%s[l]", name), true};
}

const char *storage_type(Dtype dtype) {
    static const char *const names[] = {
        [RUSH_F32] = "float", [RUSH_F64] = "double", [RUSH_F16] = "f16", [RUSH_BF16] = "bf16",
        [RUSH_BOOL] = "bool", [RUSH_I8] = "i8",      [RUSH_U8] = "u8",   [RUSH_I16] = "i16",
        [RUSH_U16] = "u16",   [RUSH_I32] = "int",    [RUSH_I64] = "i64",
    };
    return (size_t)dtype < COUNT_OF(names) ? names[dtype] : NULL;
}

const char *term_type(const rush_value *value) {
    return value->dtype == RUSH_F64            ? "double"
           : dtype_is_float(real_dtype(value)) ? "float"
                                               : "i64";
}

const char *real_literal(Emitter *e, double number, Dtype dtype) {
    const char *text = isnan(number)   ? "NOT_A_NUMBER"
                       : isinf(number) ? (number < 0 ? "-INFINITE" : "INFINITE")
                                       : NULL;
    if (text)
        return format(e->arena, "(%s)%s", dtype == RUSH_F64 ? "double" : "float", text);
    /* Spelled out, since printf's decimal point follows the locale. */
    int exponent;
    int64_t digits = (int64_t)ldexp(frexp(fabs(number), &exponent), 53);
    return format(e->arena, "(%s0x%" PRIx64 "p%d%s)", signbit(number) ? "-" : "", digits,
                  exponent - 53, dtype == RUSH_F64 ? "" : "f");
}

static size_t argument_for(Emitter *e, GpuBuffer *buffer) {
    Launch *launch = &e->launch;
    size_t i = 0;
    while (i < launch->argument_count && launch->arguments[i] != buffer)
        i++;
    launch->arguments[i] = buffer;
    launch->argument_count += i == launch->argument_count;
    return i;
}

static const char *buffer_pointer(Emitter *e, const GpuPlace *place) {
    return format(e->arena, "(%s *)p.at[%zu]", storage_type(place->dtype),
                  argument_for(e, place->buffer));
}

const char *pointer_to(Emitter *e, const GpuPlace *place) {
    return format(e->arena, "%s + %" PRId64, buffer_pointer(e, place), place->view.offset);
}

const char *blame(Emitter *e, const rush_node *node) {
    size_t alarm = argument_for(e, e->schedule->alarm);
    e->launch.can_fault = true;
    return format(e->arena, "p.at[%zu], p.at[%zu], %zu", alarm, argument_for(e, e->schedule->fault),
                  node->index);
}

const char *alarm_pointer(Emitter *e) {
    return format(e->arena, "(int *)p.at[%zu]", argument_for(e, e->schedule->alarm));
}

void note_node(Emitter *e, const rush_node *node) {
    Launch *launch = &e->launch;
    size_t at = 0;
    while (at < launch->node_count && launch->nodes[at]->index < node->index)
        at++;
    if (at < launch->node_count && launch->nodes[at] == node)
        return;
    for (size_t i = launch->node_count++; i > at; i--)
        launch->nodes[i] = launch->nodes[i - 1];
    launch->nodes[at] = node;
}

void fit_lanes(Emitter *e, int64_t extent) {
    while (extent % e->lanes)
        e->lanes /= 2;
}

Point spread(Emitter *e, const int64_t *shape, AxisList axes) {
    int64_t count = axes_elements(axes, shape);
    fit_lanes(e, count);
    while (e->lanes > 2 && count / e->lanes < FEW_THREADS)
        e->lanes /= 2;
    e->launch.threads = BLOCK_THREADS;
    e->launch.blocks = divide_up(count / e->lanes, BLOCK_THREADS);
    emit(e, "if (thread >= %" PRId64 ") return;", count / e->lanes);
    return point_unravel(e, index_define_lanes(e, count, "thread"), shape, axes);
}

Point spread_over(Emitter *e, const rush_value *value) {
    const Kernel *kernel = e->kernel;
    View view = SAME_SHAPE(value, kernel->root) ? kernel->out.view : preferred_view(value);
    return spread(e, value->shape, axes_sorted(axes_range(0, value->rank), &view));
}

static const char *dequantized(Emitter *e, const char *integer, const Quant *quant) {
    return format(e->arena, "dequantize(%s, %s, %d)", integer,
                  real_literal(e, quant->scales[0], RUSH_F32), quant->zero_points[0]);
}

static const char *quantized(Emitter *e, const char *real, const Quant *quant) {
    return format(e->arena, "quantize(%s, %s, %d, %d, %d)", real,
                  real_literal(e, 1.0F / quant->scales[0], RUSH_F32), quant->zero_points[0],
                  quant->min, quant->max);
}

/* How far apart the lanes lie; 0 if they form one aligned vector. */
static int64_t lane_gap(const Emitter *e, const IndexSum *offset) {
    return offset->lane == 1 && index_aligned(offset, e->lanes) ? 0 : offset->lane;
}

CodeTerm load(Emitter *e, const GpuPlace *place, const rush_value *value, const Point *point) {
    const IndexSum *offset = offset_of(e, &place->view, value->rank, point);
    bool varies = offset->lane != 0;
    const char *name = new_name(e, 'v');
    emit(e, "const auto %s = load<%s, %s>(%s + (%s), %" PRId64 ");", name, varies ? "V" : "1",
         place->buffer->space == SPACE_CONSTANT ? "true" : "false", buffer_pointer(e, place),
         index_text(e, offset), lane_gap(e, offset));
    const char *text = format(e->arena, "widen(%s.at[%s])", name, varies ? "l" : "0");
    return (CodeTerm){place->quant ? dequantized(e, text, place->quant) : text, varies};
}

const char *result_at(Emitter *e, const GpuPlace *place, const IndexSum *offset, CodeTerm term) {
    const char *type = storage_type(place->dtype);
    const char *name = new_name(e, 'r');
    emit(e, "Result<%s, %s> %s = {%s + (%s), %" PRId64 "};", type, offset->lane ? "V" : "1", name,
         buffer_pointer(e, place), index_text(e, offset), lane_gap(e, offset));
    emit(e, "%s%s.pack.at[l] = cast<%s>(%s);", offset->lane ? "EACH " : "", name, type,
         place->quant ? quantized(e, term.text, place->quant) : term.text);
    return name;
}

static Known *remember(Emitter *e, const rush_value *value) {
    Known *known = NEW(e->arena, Known, 1);
    *known = (Known){e->known, e->depth, .value = value};
    return e->known = known;
}

void bind_place(Emitter *e, const rush_value *value, GpuPlace place) {
    remember(e, value)->place = place;
}

void reject_nan(Emitter *e, const rush_node *node, CodeTerm term) {
    emit(e, "%sif (%s != %s) fault(%s, 0, %d, 0);", term.varies ? "EACH " : "", term.text,
         term.text, blame(e, node), NAN_AXIS);
}

/* A value that is not stored is still rounded as if it were. */
static CodeTerm rounded(Emitter *e, const rush_value *value, CodeTerm term) {
    const Quant *quant = value->quant;
    if (quantizes_floats(value->producer))
        reject_nan(e, value->producer, term);
    if (quant && (value != e->kernel->root || !e->kernel->out.quant))
        return define(e, "float", term.varies, "%s",
                      dequantized(e, quantized(e, term.text, quant), quant));
    if (quant || value->dtype == RUSH_F32 || dtype_bytes(value->dtype) == 8)
        return term;
    return define(e, term_type(value), term.varies, "widen(cast<%s>(%s))",
                  storage_type(value->dtype), term.text);
}

static CodeTerm scalar_literal(Emitter *e, const rush_value *value) {
    if (dtype_is_float(real_dtype(value)))
        return (CodeTerm){real_literal(e, real_at(value, 0), value->dtype), false};
    return (CodeTerm){
        format(e->arena, "(i64)0x%" PRIx64 "ull", integer_at(value->data, value->dtype, 0)), false};
}

static CodeTerm compute(Emitter *e, const rush_value *value, const Point *point) {
    if (!ELEMENTS(value))
        return define(e, term_type(value), false, "0");
    if (value->data && ELEMENTS(value) == 1)
        return scalar_literal(e, value);
    const GpuPlace *place = place_stored(e->schedule, value);
    if (place && (value != e->kernel->root || e->kernel->is_copy))
        return load(e, place, value, point);
    const GpuOperator *op = operator_of(value->producer);
    note_node(e, value->producer);
    CodeTerm term = op->expression(e, value->producer, point);
    return op->role == ROLE_VIEW ? term : rounded(e, value, term);
}

CodeTerm evaluate(Emitter *e, const rush_value *value, const Point *point) {
    for (const Known *known = e->known; known; known = known->next) {
        if (known->value != value)
            continue;
        if (known->place.buffer)
            return load(e, &known->place, value, point);
        if (known->anywhere || !memcmp(&known->point, point, value->rank * sizeof(IndexSum *)))
            return known->term;
    }
    CodeTerm term = compute(e, value, point);
    Known *known = remember(e, value);
    known->term = term;
    known->point = *point;
    return term;
}

CodeTerm evaluate_broadcast(Emitter *e, const rush_value *value, int rank, const Point *point) {
    Point own = {0};
    for (int axis = 0; axis < value->rank; axis++)
        own.at[axis] = value->shape[axis] == 1 ? &index_zero : point->at[axis + rank - value->rank];
    return evaluate(e, value, &own);
}

const char *finish(Emitter *e, const Point *point, CodeTerm term) {
    const Kernel *kernel = e->kernel;
    const rush_value *value = kernel->core->outputs[0];
    term = rounded(e, value, term);
    Known *known = remember(e, value);
    known->term = term;
    known->anywhere = true;
    Point at = point_reshape(e, point, value, kernel->root);
    term = evaluate(e, kernel->root, &at);
    return result_at(e, &kernel->out, offset_of(e, &kernel->out.view, kernel->root->rank, &at),
                     term);
}

/* Constants do not depend on the kernel before, so they start for the cache while that one runs. */
static void write_preamble(Emitter *e) {
    const Launch *launch = &e->launch;
    e->depth = 0;
    emit(e, "constexpr int V = %d, l = 0;", e->lanes);
    emit(e, "struct Arguments { char *at[%zu]; };",
         (size_t)max_int((int64_t)launch->argument_count, 1));
    open_block(e, "KERNEL(%d, %s)(const Arguments p)", launch->threads, launch->name);
    emit(e, "const idx thread = (idx)blockIdx.x * %d + threadIdx.x;", launch->threads);
    for (size_t i = 0; i < launch->argument_count; i++) {
        const GpuBuffer *buffer = launch->arguments[i];
        if (buffer->space == SPACE_CONSTANT && buffer->bytes <= MAX_PREFETCH_BYTES)
            emit(e, "prefetch_all(p.at[%zu], %zu, thread, %" PRId64 ");", i, buffer->bytes,
                 launch->blocks * launch->threads);
    }
    if (!e->waits_itself)
        emit(e, "await_previous_kernel();");
}

static const char *join_lines(PlanArena *arena, const SourceLine *lines) {
    size_t length = 0;
    for (const SourceLine *line = lines; line; line = line->next)
        length += (size_t)line->depth + strlen(line->text) + 1;
    char *text = NEW(arena, char, length + 1), *end = text;
    for (const SourceLine *line = lines; line; line = line->next) {
        memset(end, '\t', (size_t)line->depth);
        end += line->depth;
        end += sprintf(end, "%s\n", line->text);
    }
    return text;
}

static void *keep(PlanArena *arena, const void *bytes, size_t count) {
    return or_escape(arena, arena_copy(&arena->memory, bytes, count));
}

Launch generate(GpuSchedule *schedule, PlanArena *scratch, const Kernel *kernel,
                Generator *generator, const void *detail) {
    Emitter e = {.lanes = 2 * MAX_LANES};
    if (kernel->root)
        e.lanes = 2 * (int)min_int(MAX_LANES, VECTOR_BYTES / dtype_bytes(kernel->out.dtype));
    do {
        arena_release(&scratch->memory);
        e = (Emitter){scratch, schedule, kernel, detail, .lanes = e.lanes / 2, .depth = 1};
        e.last_line = &e.lines;
        e.launch.library = "";
        e.launch.arguments = NEW(scratch, GpuBuffer *, MAX_ARGUMENTS);
        e.launch.nodes = NEW(scratch, const rush_node *, schedule->graph->node_count);
        e.launch.name = format(scratch, "rush_%s",
                               kernel->core      ? kernel->core->op_name
                               : kernel->is_copy ? "copy"
                                                 : "map");
        if (kernel->core)
            note_node(&e, kernel->core);
        generator(&e);
    } while (e.too_wide && e.lanes > 1);
    close_block(&e, "");

    SourceLine *body = e.lines;
    e.last_line = &e.lines;
    write_preamble(&e);
    *e.last_line = body;
    Launch launch = e.launch;
    launch.name = format(schedule->arena, "%s", launch.name);
    launch.source = join_lines(schedule->arena, e.lines);
    launch.arguments =
        keep(schedule->arena, launch.arguments, launch.argument_count * sizeof(GpuBuffer *));
    launch.nodes = keep(schedule->arena, launch.nodes, launch.node_count * sizeof(rush_node *));
    return launch;
}
