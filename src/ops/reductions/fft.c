/* The discrete Fourier transform: of complex numbers, from real ones, and to real ones. */
#include "ops/reductions/fft.h"

#include "ops/complex.h"

int64_t fft_length(const Node *node) {
    return (node->op == &op_irfft ? node->outputs : node->inputs)[0]->shape[node_axis(node)];
}

static double gain_of(const Node *node, int64_t length) {
    int64_t scaling = rush_attr_int(node, "scaling");
    return scaling == FFT_UNSCALED  ? 1
           : scaling == FFT_BY_ROOT ? 1 / sqrt((double)length)
                                    : 1 / (double)length;
}

double fft_gain(const Node *node) {
    return gain_of(node, fft_length(node));
}

static Status infer_transform(const Node *node, unsigned dtypes, Value *out) {
    int64_t scaling = rush_attr_int(node, "scaling");
    REQUIRE(scaling >= FFT_UNSCALED && scaling <= FFT_BY_LENGTH, "`scaling` must be 0, 1 or 2");
    TRY(check_dtype(node->inputs[0], dtypes));
    set_type_of(out, node->inputs[0]);
    return check_axis(node, out);
}

static Status fft_infer(const Node *node, Value *out) {
    return infer_transform(node, COMPLEXES, out);
}

static Status rfft_infer(const Node *node, Value *out) {
    TRY(infer_transform(node, 1 << RUSH_F32 | 1 << RUSH_F64, out));
    int64_t *size = &out->shape[node_axis(node)];
    REQUIRE(*size != 0, "a signal of no elements has no spectrum");
    *size = *size == UNKNOWN ? UNKNOWN : *size / 2 + 1;
    out->dtype = dtype_complex(out->dtype);
    return NULL;
}

static Status irfft_infer(const Node *node, Value *out) {
    int64_t length;
    TRY(infer_transform(node, COMPLEXES, out));
    TRY(read_sizes(rush_attr_find(node, "length"), 0, 1, &length));
    int64_t *size = &out->shape[node_axis(node)];
    REQUIRE(length != 0, "a signal of no elements has no spectrum");
    REQUIRE(length == UNKNOWN || sizes_agree(*size, length / 2 + 1),
            "a signal of %" PRId64 " elements does not have %" PRId64 " frequencies", length,
            *size);
    *size = length;
    out->dtype = dtype_part(out->dtype);
    return NULL;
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

/* In the spectrum of a real signal, frequency i is the conjugate of count - i, and so may be real.
 */
static Complex spectrum_at(const Tensor *x, int64_t start, int64_t stride, int64_t i,
                           int64_t count) {
    Complex z = get_complex(x, start + (2 * i > count ? count - i : i) * stride);
    return 2 * i % count == 0 ? creal(z) : 2 * i > count ? conj(z) : z;
}

static Status fft_reference(const Node *node, const Evaluation *e) {
    const Tensor *x = e->in[0], *y = e->out[0];
    Lines in = lines_along(x, node_axis(node)), out = lines_along(y, node_axis(node));
    bool to_real = node->op == &op_irfft, inverse = rush_attr_int(node, "inverse");
    FftBuffers p = {.count = to_real ? out.length : in.length};
    p.length = working_length(p.count);
    bool direct = p.length == p.count;
    Complex **arrays[] = {&p.roots, &p.from, &p.to, &p.parts, &p.chirp, &p.response};
    for (size_t i = 0; i < COUNT_OF(arrays) - (direct ? 2 : 0); i++)
        if (!(*arrays[i] = ARENA_NEW(e->arena, Complex, p.length)))
            return out_of_memory();
    double turn = inverse ? 2 * M_PI : -2 * M_PI, gain = gain_of(node, p.count);
    fill_roots(p.roots, p.length, turn);
    if (!direct)
        prepare_chirp(&p, turn);
    for (int64_t line = 0; line < in.outer * in.inner; line++) {
        int64_t start = line_start(in, line);
        for (int64_t i = 0; i < p.count; i++)
            p.from[i] = to_real ? spectrum_at(x, start, in.inner, i, p.count)
                                : get_complex(x, start + i * in.inner);
        if (direct)
            transform_all(&p, p.to);
        else
            convolve_with_chirp(&p);
        start = line_start(out, line);
        for (int64_t i = 0; i < out.length; i++) {
            if (node->op == &op_rfft && 2 * i % p.count == 0)
                p.to[i] = complex_of(creal(p.to[i]), inverse ? -0.0 : 0.0);
            put_complex(y, start + i * out.inner, p.to[i] * gain);
        }
    }
    return NULL;
}

const Op op_fft = {
    .name = "fft",
    ARITY(1, 1),
    .attrs = ATTR_SPECS({"axis", ATTR_INT}, {"inverse", ATTR_INT}, {"scaling", ATTR_INT}),
    .infer = fft_infer,
    .reference = fft_reference,
};

const Op op_rfft = {
    .name = "rfft",
    .flags = OP_NO_QUANT,
    ARITY(1, 1),
    .attrs = ATTR_SPECS({"axis", ATTR_INT}, {"inverse", ATTR_INT}, {"scaling", ATTR_INT}),
    .infer = rfft_infer,
    .reference = fft_reference,
};

const Op op_irfft = {
    .name = "irfft",
    .flags = OP_NO_QUANT,
    ARITY(1, 1),
    .attrs = ATTR_SPECS({"axis", ATTR_INT}, {"inverse", ATTR_INT}, {"scaling", ATTR_INT},
                        {"length", ATTR_SIZE}),
    .infer = irfft_infer,
    .reference = fft_reference,
};
