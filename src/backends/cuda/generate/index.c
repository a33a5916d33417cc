/* Arithmetic on positions. It divides only where it must, and undoes a division whose quotient and
 * remainder meet again, so that a walk over dense tensors comes down to one counter. */
#include "generate/emitter.h"

#include <inttypes.h>

typedef struct Variable {
    const char *name;
    int64_t extent;
    /* Of a remainder: what was divided by `extent`, and the quotient. */
    const IndexSum *dividend;
    const struct Variable *quotient;
} Variable;

const IndexSum index_zero;

static IndexSum *index_create(Emitter *e, int capacity) {
    return or_escape(e->arena,
                     arena_array(&e->arena->memory, 1,
                                 sizeof(IndexSum) + (size_t)capacity * sizeof(struct Addend)));
}

const IndexSum *index_affine(Emitter *e, int64_t constant, int64_t lane) {
    IndexSum *x = index_create(e, 0);
    x->constant = constant;
    x->lane = e->lanes > 1 ? lane : 0;
    return x;
}

static const IndexSum *index_of(Emitter *e, Variable variable) {
    Variable *own = NEW(e->arena, Variable, 1);
    *own = variable;
    IndexSum *x = index_create(e, 1);
    x->addends[x->count++] = (struct Addend){own, 1};
    return x;
}

static const char *declare(Emitter *e, const char *text) {
    const char *name = new_name(e, 'x');
    emit(e, "const idx %s = %s;", name, text);
    return name;
}

const IndexSum *index_define(Emitter *e, int64_t extent, const char *pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    const char *text = format_list(e->arena, pattern, arguments);
    va_end(arguments);
    return extent <= 1 ? &index_zero : index_of(e, (Variable){declare(e, text), .extent = extent});
}

const IndexSum *index_define_lanes(Emitter *e, int64_t extent, const char *run) {
    return index_add(e, index_affine(e, 0, 1), index_define(e, extent / e->lanes, "%s", run),
                     e->lanes);
}

static int find_addend(const IndexSum *x, const Variable *variable) {
    int i = 0;
    while (i < x->count && x->addends[i].variable != variable)
        i++;
    return i;
}

static const IndexSum *rejoin(Emitter *e, IndexSum *x) {
    for (int r = 0; r < x->count; r++) {
        struct Addend part = x->addends[r];
        int q = find_addend(x, part.variable->quotient);
        if (q == x->count || x->addends[q].factor != part.factor * part.variable->extent)
            continue;
        x->addends[r > q ? r : q] = x->addends[--x->count];
        x->addends[r > q ? q : r] = x->addends[--x->count];
        return index_add(e, x, part.variable->dividend, part.factor);
    }
    return x;
}

const IndexSum *index_add(Emitter *e, const IndexSum *a, const IndexSum *b, int64_t factor) {
    IndexSum *x = index_create(e, a->count + b->count);
    x->constant = a->constant + b->constant * factor;
    x->lane = a->lane + b->lane * factor;
    x->count = a->count;
    memcpy(x->addends, a->addends, (size_t)a->count * sizeof *a->addends);
    for (int i = 0; i < b->count && factor; i++) {
        int at = find_addend(x, b->addends[i].variable);
        x->count += at == x->count;
        x->addends[at].variable = b->addends[i].variable;
        x->addends[at].factor += b->addends[i].factor * factor;
    }
    return rejoin(e, x);
}

/* No factor is negative, so the smallest value is the constant. */
static int64_t largest(const Emitter *e, const IndexSum *x) {
    int64_t sum = x->constant + x->lane * (e->lanes - 1);
    for (int i = 0; i < x->count; i++)
        sum += x->addends[i].factor * (x->addends[i].variable->extent - 1);
    return sum;
}

bool index_aligned(const IndexSum *x, int64_t unit) {
    for (int i = 0; i < x->count; i++)
        if (x->addends[i].factor % unit)
            return false;
    return x->constant % unit == 0;
}

/* The first lane's value over `unit`, to which it is aligned. */
static const IndexSum *in_units(Emitter *e, const IndexSum *x, int64_t unit) {
    IndexSum *y = index_create(e, x->count);
    y->constant = x->constant / unit;
    for (; y->count < x->count; y->count++)
        y->addends[y->count] =
            (struct Addend){x->addends[y->count].variable, x->addends[y->count].factor / unit};
    return y;
}

const IndexSum *index_divide(Emitter *e, const IndexSum *x, int64_t divisor,
                             const IndexSum **remainder) {
    IndexSum *whole = index_create(e, x->count), *rest = index_create(e, x->count);
    divisor = max_int(divisor, 1);
    whole->constant = x->constant / divisor;
    rest->constant = x->constant % divisor;
    if (x->lane % divisor == 0)
        whole->lane = x->lane / divisor;
    else
        rest->lane = x->lane;
    for (int i = 0; i < x->count; i++) {
        struct Addend addend = x->addends[i];
        if (addend.factor % divisor == 0)
            whole->addends[whole->count++] =
                (struct Addend){addend.variable, addend.factor / divisor};
        else
            rest->addends[rest->count++] = addend;
    }
    *remainder = rest;
    if (largest(e, rest) < divisor)
        return whole;

    /* The lanes stay together if they fill a run that no multiple of the divisor cuts. */
    int64_t unit = rest->lane ? rest->lane * e->lanes : 1;
    if (divisor % unit || !index_aligned(rest, unit)) {
        e->too_wide = true;
        return whole;
    }
    const IndexSum *dividend = in_units(e, rest, unit);
    divisor /= unit;
    *remainder = index_affine(e, 0, rest->lane);
    if (divisor == 1)
        return index_add(e, whole, dividend, 1);
    const char *text = format(e->arena, "(uidx)(%s)", index_text(e, dividend));
    const IndexSum *quotient =
        index_define(e, largest(e, dividend) / divisor + 1, "%s / %" PRId64, text, divisor);
    Variable modulo = {declare(e, format(e->arena, "%s %% %" PRId64, text, divisor)), divisor,
                       dividend, quotient->count ? quotient->addends[0].variable : NULL};
    *remainder = index_add(e, *remainder, index_of(e, modulo), unit);
    return index_add(e, whole, quotient, 1);
}

const char *index_text(Emitter *e, const IndexSum *x) {
    const char *text = x->constant || !x->count ? format(e->arena, "%" PRId64, x->constant) : "";
    for (int i = 0; i < x->count; i++) {
        struct Addend addend = x->addends[i];
        text = format(e->arena, "%s%s%s", text, *text ? " + " : "", addend.variable->name);
        if (addend.factor != 1)
            text = format(e->arena, "%s * %" PRId64, text, addend.factor);
    }
    return text;
}

const char *index_shared_text(Emitter *e, const IndexSum *x) {
    e->too_wide |= x->lane != 0;
    return format(e->arena, "(%s)", index_text(e, x));
}

const IndexSum *index_within(Emitter *e, const IndexSum *x, int64_t start, int64_t extent,
                             const char **inside) {
    x = index_add(e, x, index_affine(e, -start, 0), 1);
    *inside = "true";
    if (x->constant >= 0 && largest(e, x) < extent)
        return x;
    int64_t unit = x->lane ? e->lanes : 1;
    e->too_wide |= x->lane > 1 || extent % unit || !index_aligned(x, unit);
    const char *run = declare(e, index_text(e, in_units(e, x, unit)));
    *inside = new_name(e, 'b');
    emit(e, "const bool %s = (uidx)%s < %" PRId64 ";", *inside, run, extent / unit);
    run = format(e->arena, "%s ? %s : 0", *inside, run);
    return x->lane ? index_define_lanes(e, extent, run) : index_define(e, extent, "%s", run);
}

AxisList axes_range(int first, int end) {
    AxisList axes = {0};
    while (first < end)
        axes.axis[axes.count++] = first++;
    return axes;
}

AxisList axes_sorted(AxisList axes, const View *view) {
    for (int i = 1; i < axes.count; i++) {
        int axis = axes.axis[i], j = i;
        for (; j > 0 && view->strides[axes.axis[j - 1]] < view->strides[axis]; j--)
            axes.axis[j] = axes.axis[j - 1];
        axes.axis[j] = axis;
    }
    return axes;
}

int64_t axes_elements(AxisList axes, const int64_t *shape) {
    int64_t count = 1;
    for (int i = 0; i < axes.count; i++)
        count *= shape[axes.axis[i]];
    return count;
}

Point point_unravel(Emitter *e, const IndexSum *linear, const int64_t *shape, AxisList axes) {
    Point point;
    for (int axis = 0; axis < MAX_RANK; axis++)
        point.at[axis] = &index_zero;
    int outermost = 0;
    while (outermost < axes.count && shape[axes.axis[outermost]] == 1)
        outermost++;
    for (int i = axes.count - 1; i >= outermost; i--) {
        int axis = axes.axis[i];
        if (i == outermost)
            point.at[axis] = linear;
        else if (shape[axis] != 1)
            linear = index_divide(e, linear, shape[axis], &point.at[axis]);
    }
    return point;
}

const IndexSum *offset_of(Emitter *e, const View *view, int rank, const Point *point) {
    const IndexSum *offset = index_affine(e, view->offset, 0);
    for (int axis = 0; axis < rank; axis++)
        offset = index_add(e, offset, point->at[axis], view->strides[axis]);
    return offset;
}

const IndexSum *point_ravel(Emitter *e, const Point *point, const rush_value *value) {
    View view = view_row_major(value->shape, value->rank);
    return offset_of(e, &view, value->rank, point);
}

Point point_reshape(Emitter *e, const Point *point, const rush_value *from, const rush_value *to) {
    if (SAME_SHAPE(from, to))
        return *point;
    return point_unravel(e, point_ravel(e, point, from), to->shape, axes_range(0, to->rank));
}
