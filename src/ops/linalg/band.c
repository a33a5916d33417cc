#include "ops/linalg/band.h"

#include <float.h>
#include <math.h>

/* Turns (x, y) into (length, 0). */
typedef struct Rotation {
    double c, s, length;
} Rotation;

/* The band is normalized, so no square overflows. */
static Rotation rotation_of(double x, double y) {
    bool faint = fabs(x) + fabs(y) < BAND_FAINT;
    if (faint)
        x *= BAND_LIFT, y *= BAND_LIFT;
    double length = sqrt(x * x + y * y);
    return length == 0 ? (Rotation){1, 0, 0}
                       : (Rotation){x / length, y / length, faint ? length / BAND_LIFT : length};
}

static void rotate(Rotation r, double *x, double *y) {
    double first = r.c * *x + r.s * *y;
    *y = r.c * *y - r.s * *x;
    *x = first;
}

static double *vector_at(BandVectors vectors, int64_t index) {
    return vectors.data + index * vectors.length;
}

static void rotate_vectors(const Band *band, Rotation r, BandVectors m, int64_t index,
                           int64_t other) {
    if (m.length)
        band->rotate(vector_at(m, index), vector_at(m, other), m.length, r.c, r.s);
}

/* Wilkinson's shift: the eigenvalue of [a, b; b, c] that is nearer to c. */
static double shift_of(double a, double b, double c) {
    double gap = (a - c) / 2;
    return b == 0 ? c : c - b / (gap + copysign(hypot(gap, b), gap)) * b;
}

static void tridiagonal_step(const Band *band, int64_t first, int64_t last) {
    double *d = band->d, *e = band->e;
    double x = d[first] - shift_of(d[last - 1], e[last - 1], d[last]), bulge = e[first];
    for (int64_t i = first; i < last; i++) {
        Rotation r = rotation_of(x, bulge);
        if (i > first)
            e[i - 1] = r.length;
        double below = e[i];
        rotate(r, &d[i], &below);
        rotate(r, &e[i], &d[i + 1]);
        rotate(r, &d[i], &e[i]);
        rotate(r, &below, &d[i + 1]);
        x = e[i];
        bulge = 0;
        if (i + 1 < last)
            rotate(r, &bulge, &e[i + 1]);
        rotate_vectors(band, r, band->v, i, i + 1);
    }
}

/* A zero on the diagonal would stop a shift from passing, so the rest of its row is rotated away.
 */
static void clear_row(const Band *band, int64_t row, int64_t last) {
    double *d = band->d, *e = band->e, rest = e[row];
    d[row] = e[row] = 0;
    for (int64_t i = row + 1; i <= last; i++) {
        Rotation r = rotation_of(d[i], rest);
        d[i] = r.length;
        rest = 0;
        if (i < last)
            rotate(r, &e[i], &rest);
        rotate_vectors(band, r, band->u, i, row);
    }
}

static void bidiagonal_step(const Band *band, int64_t first, int64_t last) {
    double *d = band->d, *e = band->e;
    for (int64_t i = first; i < last; i++) {
        if (fabs(d[i]) <= DBL_EPSILON * fabs(e[i])) {
            clear_row(band, i, last);
            return;
        }
    }
    double above = last - 1 > first ? e[last - 2] : 0, before = d[last - 1], beside = e[last - 1];
    double shift = shift_of(before * before + above * above, before * beside,
                            d[last] * d[last] + beside * beside);
    double x = d[first] * d[first] - shift, bulge = d[first] * e[first];
    for (int64_t i = first; i < last; i++) {
        Rotation r = rotation_of(x, bulge);
        if (i > first)
            e[i - 1] = r.length;
        bulge = 0;
        rotate(r, &d[i], &e[i]);
        rotate(r, &bulge, &d[i + 1]);
        rotate_vectors(band, r, band->v, i, i + 1);

        r = rotation_of(d[i], bulge);
        d[i] = r.length;
        rotate(r, &e[i], &d[i + 1]);
        x = e[i];
        bulge = 0;
        if (i + 1 < last)
            rotate(r, &bulge, &e[i + 1]);
        rotate_vectors(band, r, band->u, i, i + 1);
    }
}

/* An element is dropped once it is nothing beside its neighbours. Where that takes long, being
 * nothing beside the whole matrix, which is normalized, will do. */
static bool diagonalize(const Band *band, void (*step)(const Band *, int64_t, int64_t)) {
    const double *d = band->d, *e = band->e;
    for (int64_t last = band->length - 1, steps = 0; last > 0; steps++) {
        if (steps == 100 + 30 * band->length)
            return false;
        double least = steps < 30 ? 1e-100 : DBL_EPSILON;
        int64_t first = last;
        while (first > 0 && fabs(e[first - 1]) > least &&
               fabs(e[first - 1]) > DBL_EPSILON * (fabs(d[first - 1]) + fabs(d[first])))
            first--;
        if (first > 0)
            band->e[first - 1] = 0;
        if (first < last) {
            step(band, first, last);
        } else {
            last--;
            steps = 0;
        }
    }
    return true;
}

static void swap_vectors(BandVectors m, int64_t index, int64_t other) {
    for (int64_t i = 0; index != other && i < m.length; i++) {
        double kept = vector_at(m, index)[i];
        vector_at(m, index)[i] = vector_at(m, other)[i];
        vector_at(m, other)[i] = kept;
    }
}

static void sort_values(const Band *band, bool descending) {
    double *d = band->d;
    for (int64_t i = 0; i < band->length; i++) {
        int64_t best = i;
        for (int64_t j = i + 1; j < band->length; j++)
            if (descending ? d[j] > d[best] : d[j] < d[best])
                best = j;
        swap_vectors((BandVectors){d, 1}, i, best);
        swap_vectors(band->u, i, best);
        swap_vectors(band->v, i, best);
    }
}

bool band_find_eigenvalues(const Band *band) {
    if (!diagonalize(band, tridiagonal_step))
        return false;
    sort_values(band, false);
    return true;
}

bool band_find_singular_values(const Band *band) {
    if (!diagonalize(band, bidiagonal_step))
        return false;
    for (int64_t k = 0; k < band->length; k++) {
        for (int64_t i = 0; signbit(band->d[k]) && i < band->v.length; i++)
            vector_at(band->v, k)[i] *= -1;
        band->d[k] = fabs(band->d[k]);
    }
    sort_values(band, true);
    return true;
}
