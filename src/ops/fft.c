/* The discrete Fourier transform. */
#include "ops/complex.h"

static Status fft_infer(const Node *node, Value *out) {
    TRY(check_dtype(node->inputs[0], COMPLEXES));
    set_type_of(out, node->inputs[0]);
    return check_axis(node, out);
}

/* Cooley-Tukey, splitting on the smallest factor of `count`. The input's elements and the roots of
 * unity for this count both lie `stride` apart. `parts` is scratch. */
static void transform(Complex *to, const Complex *from, const Complex *roots, int64_t count,
                      int64_t stride, Complex *parts) {
    if (count == 1) {
        *to = *from;
        return;
    }
    int64_t radix = 2;
    while (count % radix)
        radix++;
    int64_t length = count / radix;
    for (int64_t part = 0; part < radix; part++)
        transform(to + part * length, from + part * stride, roots, length, stride * radix, parts);
    for (int64_t first = 0; first < length; first++) {
        for (int64_t part = 0; part < radix; part++)
            parts[part] = to[part * length + first];
        for (int64_t k = first; k < count; k += length) {
            Complex sum = parts[0];
            for (int64_t part = 1, power = k; part < radix; part++) {
                sum += times(parts[part], roots[power * stride]);
                power += power + k < count ? k : k - count;
            }
            to[k] = sum;
        }
    }
}

static Status fft_reference(const Node *node, const Evaluation *e) {
    Lines lines = lines_along(e->in[0], node_axis(node));
    int64_t count = lines.length;
    Complex *roots = ARENA_NEW(e->arena, Complex, 4 * count);
    if (!roots)
        return out_of_memory();
    Complex *from = roots + count, *to = from + count, *parts = to + count;
    double turn = rush_attr_int(node, "inverse") ? 2 * M_PI : -2 * M_PI;
    for (int64_t i = 0; i < count; i++) {
        double angle = turn * (double)i / (double)count;
        roots[i] = complex_of(cos(angle), sin(angle));
    }
    for (int64_t line = 0; count && line < lines.outer * lines.inner; line++) {
        int64_t start = line_start(lines, line);
        for (int64_t i = 0; i < count; i++)
            from[i] = get_complex(e->in[0], start + i * lines.inner);
        transform(to, from, roots, count, 1, parts);
        for (int64_t i = 0; i < count; i++)
            put_complex(e->out[0], start + i * lines.inner, to[i]);
    }
    return NULL;
}

const Op op_fft = {
    .name = "fft",
    ARITY(1, 1),
    .attrs = ATTR_SPECS({"axis", ATTR_INT}, {"inverse", ATTR_INT}),
    .infer = fft_infer,
    .reference = fft_reference,
};
