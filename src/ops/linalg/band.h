/* A real band of two diagonals, to which reflectors have brought a normalized matrix. Shifted QR
 * steps of plane rotations wear away the outer one. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* What a matrix of low rank leaves behind shrinks with every step, until it is subnormal and has
 * too few bits to make a true rotation or reflection. So below BAND_FAINT it is first multiplied by
 * BAND_LIFT. */
#define BAND_FAINT 0x1p-450
#define BAND_LIFT 0x1p600

/* One vector for each element of the diagonal, end to end. A complex one is twice as many doubles,
 * and those that are not wanted have no length. */
typedef struct BandVectors {
    double *data;
    int64_t length;
} BandVectors;

/* The matrix is u band v'. A Hermitian one has no `u`. */
typedef struct Band {
    double *d, *e; /* the diagonal, and what lies beside it */
    int64_t length;
    BandVectors u, v;
    /* (x, y) = (c x + s y, c y - s x) */
    void (*rotate)(double *x, double *y, int64_t count, double c, double s);
} Band;

/* Each leaves the values in `d`, in PyTorch's order, and moves the vectors with them. False if the
 * iteration does not converge. */
bool band_find_eigenvalues(const Band *band);
bool band_find_singular_values(const Band *band);
