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
    for (int64_t k = 0; radix == 2 && k < length; k++) {
        Complex odd = times(to[length + k], roots[k * stride]);
        to[length + k] = to[k] - odd;
        to[k] += odd;
    }
    for (int64_t first = 0; radix > 2 && first < length; first++) {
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

static void fill_roots(Complex *roots, int64_t count, double turn) {
    for (int64_t i = 0; i < count; i++) {
        double angle = turn * (double)i / (double)count;
        roots[i] = complex_of(cos(angle), sin(angle));
    }
}

/* Cooley-Tukey costs the sum of the length's factors for each element. Where one is large,
 * Bluestein's convolution with a chirp is cheaper, at a power of two. Gives that length, or else
 * `count`. */
static int64_t working_length(int64_t count) {
    enum { LARGEST_FACTOR = 100 };
    int64_t rest = count, length = 1;
    for (int64_t factor = 2; factor <= LARGEST_FACTOR; factor++)
        while (rest > 1 && rest % factor == 0)
            rest /= factor;
    while (length < 2 * count)
        length *= 2;
    return rest <= 1 ? count : length;
}

typedef struct FftBuffers {
    int64_t count, length;
    Complex *roots, *from, *to, *parts; /* each of `length` */
    Complex *chirp, *response;          /* where that is not `count` */
} FftBuffers;

static void transform_all(const FftBuffers *p, Complex *to) {
    transform(to, p->from, p->roots, p->length, 1, p->parts);
}

static void prepare_chirp(const FftBuffers *p, double turn) {
    for (int64_t i = 0, square = 0; i < p->count; i++) {
        double angle = turn / 2 * (double)square / (double)p->count;
        p->chirp[i] = complex_of(cos(angle), sin(angle));
        p->from[i] = p->from[(p->length - i) % p->length] = conj(p->chirp[i]) / (double)p->length;
        square = (square + 2 * i + 1) % (2 * p->count);
    }
    transform_all(p, p->response);
}

/* The inverse transform is the conjugate of the conjugate's. */
static void convolve_with_chirp(const FftBuffers *p) {
    for (int64_t i = 0; i < p->length; i++)
        p->from[i] = i < p->count ? times(p->from[i], p->chirp[i]) : 0;
    transform_all(p, p->to);
    for (int64_t i = 0; i < p->length; i++)
        p->from[i] = conj(times(p->to[i], p->response[i]));
    transform_all(p, p->to);
    for (int64_t i = 0; i < p->count; i++)
        p->to[i] = times(conj(p->to[i]), p->chirp[i]);
}

static Status fft_reference(const Node *node, const Evaluation *e) {
    Lines lines = lines_along(e->in[0], node_axis(node));
    FftBuffers p = {.count = lines.length, .length = working_length(lines.length)};
    bool direct = p.length == p.count;
    Complex **arrays[] = {&p.roots, &p.from, &p.to, &p.parts, &p.chirp, &p.response};
    for (size_t i = 0; i < COUNT_OF(arrays) - (direct ? 2 : 0); i++)
        if (!(*arrays[i] = ARENA_NEW(e->arena, Complex, p.length)))
            return out_of_memory();
    double turn = rush_attr_int(node, "inverse") ? 2 * M_PI : -2 * M_PI;
    fill_roots(p.roots, p.length, turn);
    if (!direct)
        prepare_chirp(&p, turn);
    for (int64_t line = 0; line < lines.outer * lines.inner; line++) {
        int64_t start = line_start(lines, line);
        for (int64_t i = 0; i < p.count; i++)
            p.from[i] = get_complex(e->in[0], start + i * lines.inner);
        if (direct)
            transform_all(&p, p.to);
        else
            convolve_with_chirp(&p);
        for (int64_t i = 0; i < p.count; i++)
            put_complex(e->out[0], start + i * lines.inner, p.to[i]);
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
