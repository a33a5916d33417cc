/* Fourier transforms. */
#include "import/graph/converter.h"
#include "import/sizes/numbers.h"
#include "ops/reductions/fft.h"

static Size half_spectrum(Builder *b, Size length) {
    return size_add(b, size_div(b, length, SIZE(2)), SIZE(1));
}

/* Crops an axis, or pads it with zeros. */
static Value *fit_length(Builder *b, Value *x, int axis, Size length) {
    return build_pad_axis(b, x, axis, SIZE(0), size_sub(b, length, size_of(b, x, axis)));
}

/* The factors may be real where `x` is complex. */
static Value *times(Builder *b, Value *x, Value *factors) {
    return build_mul(b, x, build_convert(b, factors, x->dtype));
}

#define FFT_ATTRS A_INT("axis", axis), A_INT("inverse", inverse), A_INT("scaling", scaling)

static Value *complex_to_complex(Builder *b, Value *x, int axis, bool inverse, FftScaling scaling) {
    return build(b, &op_fft, IN(build_convert(b, x, dtype_complex(x->dtype))), ATTRS(FFT_ATTRS));
}

/* The frequencies from 0 to half the length. */
static Value *real_to_complex(Builder *b, Value *x, int axis, bool inverse, FftScaling scaling) {
    x = build_convert(b, x, dtype_part(dtype_complex(x->dtype)));
    return build(b, &op_rfft, IN(x), ATTRS(FFT_ATTRS));
}

static Value *complex_to_real(Builder *b, Value *x, int axis, Size length, bool inverse,
                              FftScaling scaling) {
    return build(b, &op_irfft, IN(fit_length(b, x, axis, half_spectrum(b, length))),
                 ATTRS(FFT_ATTRS, attr_size(b, "length", length)));
}

typedef struct Transform {
    Ints axes;
    Size lengths[MAX_RANK]; /* of the signal, on each of those */
    bool inverse, halved;   /* `halved`: the last axis holds half of the spectrum */
    FftScaling scaling;
} Transform;

static Value *transform(Call *c, Value *x, const Transform *t) {
    Builder *b = c->b;
    if (t->axes.count == 0)
        return build_cast(b, x, c->dtype);
    size_t last = t->axes.count - 1;
    bool to_real = !dtype_is_complex(c->dtype);
    if (to_real)
        x = build_convert(b, x, dtype_complex(c->dtype));
    for (size_t i = 0; i < t->axes.count - to_real; i++)
        x = fit_length(b, x, (int)t->axes.items[i], t->lengths[i]);
    int axis = (int)t->axes.items[last];
    if (t->halved && !to_real)
        x = real_to_complex(b, x, axis, t->inverse, t->scaling);
    for (size_t i = 0; i < t->axes.count - t->halved; i++)
        x = complex_to_complex(b, x, (int)t->axes.items[i], t->inverse, t->scaling);
    if (to_real)
        x = complex_to_real(b, x, axis, t->lengths[last], t->inverse, t->scaling);
    return as_result(c, x);
}

enum { INVERSE = 1, HALVED = 2 };

/* _fft_c2c, _fft_r2c and _fft_c2r. */
static Value *primitive(Call *c) {
    Value *x = arg_tensor(c, "self");
    Transform t = {.axes = arg_axes(c, "dim", x->rank),
                   .inverse = !arg_bool(c, "forward", !(c->row->option & INVERSE)),
                   .halved = arg_bool(c, "onesided", c->row->option & HALVED),
                   .scaling = (FftScaling)arg_int(c, "normalization", FFT_UNSCALED)};
    for (size_t i = 0; i < t.axes.count; i++) {
        t.lengths[i] = size_of(c->b, x, (int)t.axes.items[i]);
        if (i + 1 == t.axes.count)
            t.lengths[i] = arg_size(c, "last_dim_size", t.lengths[i]);
    }
    return transform(c, x, &t);
}

/* The functions of torch.fft, whose names say how many axes they take by default. */
static Value *function(Call *c) {
    Builder *b = c->b;
    Value *x = arg_tensor(c, "self");
    Sizes lengths = arg_shape(c, arg_given(c, "n") ? "n" : "s");
    Transform t = {.axes = arg_axes(c, "dim", x->rank),
                   .inverse = c->row->option & INVERSE,
                   .halved = c->row->option & HALVED};
    if (!arg_given(c, "dim")) {
        const char *op = b->origin->op;
        int count = strstr(op, "fft2.")    ? 2
                    : !strstr(op, "fftn.") ? 1
                    : lengths.count        ? (int)lengths.count
                                           : x->rank;
        for (; (int)t.axes.count < count; t.axes.count++)
            t.axes.items[t.axes.count] = wrap_axis(c, (int)t.axes.count - count, x->rank);
    }
    for (size_t i = 0; i < t.axes.count; i++) {
        t.lengths[i] = size_of(b, x, (int)t.axes.items[i]);
        if (i < lengths.count && lengths.items[i].n != -1)
            t.lengths[i] = lengths.items[i];
        else if (i + 1 == t.axes.count && !dtype_is_complex(c->dtype))
            t.lengths[i] = size_mul(b, size_sub(b, t.lengths[i], SIZE(1)), SIZE(2));
    }
    const char *norm = arg_text(c, "norm", "backward");
    t.scaling = strcmp(norm, "ortho") == 0                     ? FFT_BY_ROOT
                : (strcmp(norm, "backward") == 0) == t.inverse ? FFT_BY_LENGTH
                                                               : FFT_UNSCALED;
    return transform(c, x, &t);
}

/* Rolls each axis by half of its length. */
static Value *shift(Call *c) {
    Builder *b = c->b;
    Value *x = arg_tensor(c, "self");
    Ints axes = arg_axes(c, "dim", x->rank);
    for (; !arg_given(c, "dim") && (int)axes.count < x->rank; axes.count++)
        axes.items[axes.count] = (int64_t)axes.count;
    for (size_t i = 0; i < axes.count && x->rank > 0; i++) {
        int axis = (int)axes.items[i];
        Size length = size_add(b, size_of(b, x, axis), SIZE(c->row->option != INVERSE));
        Size cut = size_div(b, length, SIZE(2));
        x = build_rotated(b, x, axis, cut);
    }
    return x;
}

/* fftfreq, whose second half is negative, and rfftfreq. */
static Value *frequencies(Call *c) {
    Builder *b = c->b;
    Size length = arg_size(c, "n", SIZE(0));
    Value *n = size_value(b, length);
    Value *k = build_iota(b, c->row->option == HALVED ? half_spectrum(b, length) : length);
    if (c->row->option != HALVED)
        k = build_where(b, build_binary(b, "lt", build_by(b, "mul", k, 2), n), k,
                        build_sub(b, k, n));
    Value *duration = number_binary(b, "mul", n, arg_scalar(c, "d", RUSH_F64, 1));
    return as_result(c, build_div(b, build_convert(b, k, RUSH_F64), duration));
}

/* ---- Short-time transforms ---- */

typedef struct Framing {
    int64_t length, hop, margin; /* `margin`: the zeros before a shorter window */
    Value *window;               /* of that length */
} Framing;

/* The window has the precision of the result. */
static Framing framing_of(Call *c) {
    Builder *b = c->b;
    int64_t length = arg_int(c, "n_fft", 0), used = arg_int(c, "win_length", length);
    if (!require(c, used > 0 && used <= length, "`win_length` must be from 1 to `n_fft`"))
        length = used = 1;
    Value *window = arg_optional(c, "window", 0);
    window = window ? window : build_expand(b, build_real(b, RUSH_F32, 1), &SIZE(used), 1);
    window = build_convert(b, window,
                           dtype_is_complex(window->dtype) ? dtype_complex(c->dtype)
                                                           : dtype_part(c->dtype));
    int64_t before = (length - used) / 2;
    return (Framing){length, arg_int(c, "hop_length", length / 4), before,
                     build_pad_axis(b, window, 0, SIZE(before), SIZE(length - used - before))};
}

static Value *stft(Call *c) {
    Builder *b = c->b;
    Value *x = arg_tensor(c, "self");
    Framing framing = framing_of(c);
    int time = x->rank - 1;
    if (!require(c, time >= 0, "its signal has no axis"))
        return x;
    bool centered = arg_bool(c, "center", c->row->option);
    if (centered || arg_bool(c, "align_to_window", false)) {
        Size amounts[MAX_RANK] = {0};
        amounts[time] = SIZE(centered ? framing.length / 2 : framing.margin);
        const char *mode = arg_text(c, "pad_mode", c->row->option ? "reflect" : "constant");
        x = build_pad(b, mode, x, NULL, amounts, amounts);
    }
    x = build_convert(b, x,
                      dtype_is_complex(x->dtype) ? dtype_complex(c->dtype) : framing.window->dtype);
    bool halved = arg_bool(c, "onesided", !dtype_is_complex(x->dtype));
    x = times(b, build_unfold(b, x, time, SIZE(framing.length), SIZE(framing.hop)), framing.window);
    FftScaling scaling = arg_bool(c, "normalized", false) ? FFT_BY_ROOT : FFT_UNSCALED;
    x = (halved ? real_to_complex : complex_to_complex)(b, x, time + 1, false, scaling);
    x = build_transpose(b, x, time, time + 1);
    return dtype_is_complex(c->dtype) ? x : build_as_pairs(b, x);
}

/* Adds [..., frames, length], each a hop after the one before, into [..., total]. Cut into pieces
 * of one hop, those that meet lie on a diagonal. */
static Value *overlap(Builder *b, Value *frames, const Framing *framing, Size total) {
    int time = frames->rank - 2;
    int64_t hop = framing->hop, pieces = (framing->length - 1) / hop + 1;
    Size before[MAX_RANK] = {0}, after[MAX_RANK] = {0}, shape[MAX_RANK + 1], strides[MAX_RANK + 1];
    before[time] = after[time] = SIZE(pieces - 1);
    after[time + 1] = SIZE(pieces * hop - framing->length);
    Value *padded = build_pad(b, "constant", frames, NULL, before, after);
    sizes_of(b, frames, shape);
    strides_of(b, padded, strides);
    shape[time] = size_add(b, shape[time], SIZE(pieces - 1));
    shape[time + 1] = SIZE(pieces);
    strides[time + 1] = SIZE((pieces - 1) * hop);
    shape[time + 2] = SIZE(hop);
    strides[time + 2] = SIZE(1);
    Value *diagonals = build_strided(b, padded, shape, strides, time + 3, strides[time + 1]);
    Value *sums = build_reduce(b, "sum", diagonals, 1U << (time + 1), false);
    shape[time] = size_mul(b, shape[time], SIZE(hop));
    return build_head(b, build_reshape(b, sums, shape, time + 1), time, total);
}

static Value *istft(Call *c) {
    Builder *b = c->b;
    Value *x = arg_as(c, "self", dtype_complex(c->dtype));
    Framing framing = framing_of(c);
    int time = x->rank - 2;
    if (!require(c, time == 0 || time == 1, "its spectrum must have two or three axes") ||
        !require(c, framing.hop > 0 && framing.hop <= framing.length,
                 "`hop_length` must be from 1 to `win_length`"))
        return x;
    Size length = SIZE(framing.length), hop = SIZE(framing.hop);
    x = build_transpose(b, x, time, time + 1);
    FftScaling scaling = arg_bool(c, "normalized", false) ? FFT_BY_ROOT : FFT_BY_LENGTH;
    x = dtype_is_complex(c->dtype) ? complex_to_complex(b, x, time + 1, true, scaling)
                                   : complex_to_real(b, x, time + 1, length, true, scaling);

    Size frames = size_of(b, x, time);
    Size total = size_add(b, size_mul(b, size_sub(b, frames, SIZE(1)), hop), length);
    Value *signal = overlap(b, times(b, x, framing.window), &framing, total);
    Value *squares = times(b, framing.window, framing.window);
    Value *envelope =
        overlap(b, build_expand(b, squares, (Size[]){frames, length}, 2), &framing, total);

    Size edge = SIZE(arg_bool(c, "center", true) ? framing.length / 2 : 0);
    Size wanted = arg_size(c, "length", size_sub(b, total, SIZE(2 * edge.n)));
    Size end = size_add(b, edge, wanted);
    envelope = build_span(b, envelope, 0, edge, end);
    build_check(b, build_by(b, "ge", build_unary(b, "abs", envelope), 1e-11),
                "the windows add up to 0 at some sample, so the transform has no inverse");
    x = build_div(b, build_span(b, signal, time, edge, end),
                  build_convert(b, envelope, signal->dtype));
    return fit_length(b, x, time, wanted);
}

#define EACH_RANK(name)                                                                            \
    "aten.fft_" name ".default", "aten.fft_" name "2.default", "aten.fft_" name "n.default"

const Converter fourier_converters[] = {
    {OPS("aten._fft_c2c.default"), primitive, "fft"},
    {OPS("aten._fft_r2c.default"), primitive, "rfft", NULL, HALVED},
    {OPS("aten._fft_c2r.default"), primitive, "irfft", NULL, HALVED | INVERSE},
    {OPS(EACH_RANK("fft")), function, "fft"},
    {OPS(EACH_RANK("ifft")), function, "fft", NULL, INVERSE},
    {OPS(EACH_RANK("rfft"), EACH_RANK("hfft")), function, "fft rfft irfft", NULL, HALVED},
    {OPS(EACH_RANK("irfft"), EACH_RANK("ihfft")), function, "fft rfft irfft", NULL,
     HALVED | INVERSE},
    {OPS("aten.fft_fftshift.default"), shift, "slice concat"},
    {OPS("aten.fft_ifftshift.default"), shift, "slice concat", NULL, INVERSE},
    {OPS("aten.fft_fftfreq.default"), frequencies, "iota binary select convert"},
    {OPS("aten.fft_rfftfreq.default"), frequencies, "iota binary convert", NULL, HALVED},
    {OPS("aten.stft.default"), stft, "strided rfft"},
    {OPS("aten.stft.center"), stft, "pad strided rfft", NULL, true},
    {OPS("aten.istft.default"), istft, "irfft pad strided reduce"},
    {0},
};
