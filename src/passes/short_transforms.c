/* A short real Fourier transform is also a product with a constant matrix. That is more arithmetic,
 * but it keeps a model's spectrogram on a device that has no such transform. */
#include "base/os/mathematics.h"
#include "ops/reductions/fft.h"
#include "passes/passes.h"

#include <math.h>

enum { LONGEST_PRODUCT = 1024 };

/* A row of cosines and a row of sines for each frequency. */
static Value *fourier_basis(Builder *b, int64_t length, bool inverse, double gain) {
    int64_t shape[] = {2 * (length / 2 + 1), length};
    float *basis = arena_data(b->arena, (size_t)(shape[0] * length) * sizeof *basis);
    for (int64_t row = 0; basis && row < shape[0]; row += 2) {
        for (int64_t i = 0; i < length; i++) {
            int64_t turn = row / 2 * i % length;
            double angle = (inverse ? 2 : -2) * M_PI * (double)turn / (double)length;
            basis[row * length + i] = (float)(gain * cos(angle));
            basis[(row + 1) * length + i] = 2 * turn % length ? (float)(gain * sin(angle)) : 0;
        }
    }
    return build_constant(b, RUSH_F32, shape, 2, basis);
}

bool multiply_short_transforms(Rewriter *r, Node *node) {
    if (node->op != &op_rfft || node->inputs[0]->dtype != RUSH_F32)
        return true;
    Value *x = node->inputs[0];
    int axis = (int)rush_attr_int(node, "axis"), last = x->rank - 1;
    char reason[REASON_BYTES];
    if (x->shape[axis] == UNKNOWN || x->shape[axis] > LONGEST_PRODUCT ||
        placement_accepts(r->user, 0, node, reason))
        return true;
    Builder *b = &r->builder;
    Value *basis = fourier_basis(b, x->shape[axis], rush_attr_int(node, "inverse"), fft_gain(node));
    Value *rows = last == 0 ? build_unsqueeze(b, x, 0) : build_transpose(b, x, axis, last);
    Value *y = build(b, &op_matmul, IN(rows, basis, NULL), ATTRS(A_INT("transpose_b", true)));
    y = build_bits_as(b, y, RUSH_C64);
    return replace(r, node->outputs[0],
                   last == 0 ? build_squeeze(b, y, 0) : build_transpose(b, y, axis, last));
}
