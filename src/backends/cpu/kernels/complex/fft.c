#include "backends/cpu/kernels/complex/fft.h"

#include "backends/cpu/kernels/complex/pairs.h"
#include "backends/cpu/kernels/vec_math.h"

/* Of lines that go side by side, an element is a vector of real parts and one of imaginary parts.
 */
enum { ELEMENT = 2 * LANES };

INLINE VecComplex element_load(const float *from) {
    return (VecComplex){vec_load(from), vec_load(from + LANES)};
}

INLINE void element_store(float *to, VecComplex z) {
    vec_store(to, z.re);
    vec_store(to + LANES, z.im);
}

INLINE VecComplex splat(const float *pair) {
    return (VecComplex){vec_splat(pair[0]), vec_splat(pair[1])};
}

INLINE VecComplex plus(VecComplex a, VecComplex b) {
    return (VecComplex){a.re + b.re, a.im + b.im};
}

INLINE VecComplex minus(VecComplex a, VecComplex b) {
    return (VecComplex){a.re - b.re, a.im - b.im};
}

INLINE VecComplex times(VecComplex a, VecComplex b) {
    return (VecComplex){vec_fma(a.re, b.re, -(a.im * b.im)), vec_fma(a.re, b.im, a.im * b.re)};
}

INLINE VecComplex add_scaled(VecComplex sum, VecComplex z, float factor) {
    return (VecComplex){vec_fma(z.re, vec_splat(factor), sum.re),
                        vec_fma(z.im, vec_splat(factor), sum.im)};
}

/* The data, and as much room again. Each stage that cannot work in place trades the two. */
typedef struct FftData {
    float *now, *spare;
} FftData;

INLINE void trade(FftData *b) {
    *b = (FftData){b->spare, b->now};
}

/* ---- Short lines, by Stockham's method ---- */

/* One transform of as many elements as the radix. Strides are in floats. */
typedef struct Butterfly {
    float *to;
    const float *from, *roots;
    int64_t to_stride, from_stride;
    int64_t root_stride;    /* between the radix's own roots */
    int64_t twiddle_stride; /* between the roots that multiply the results */
} Butterfly;

INLINE VecComplex operand(const Butterfly *b, int64_t j) {
    return element_load(b->from + j * b->from_stride);
}

INLINE void finish(const Butterfly *b, int64_t k, VecComplex z) {
    if (k && b->twiddle_stride)
        z = times(z, splat(b->roots + k * b->twiddle_stride));
    element_store(b->to + k * b->to_stride, z);
}

/* Results j and k are a + ib and a - ib. */
INLINE void finish_pair(const Butterfly *b, int64_t j, int64_t k, VecComplex even, VecComplex odd) {
    finish(b, j, (VecComplex){even.re - odd.im, even.im + odd.re});
    finish(b, k, (VecComplex){even.re + odd.im, even.im - odd.re});
}

INLINE void butterfly_of_two(const Butterfly *b) {
    VecComplex x = operand(b, 0), y = operand(b, 1);
    finish(b, 0, plus(x, y));
    finish(b, 1, minus(x, y));
}

INLINE void butterfly_of_four(const Butterfly *b, bool inverse) {
    VecComplex w = operand(b, 0), y = operand(b, 2);
    VecComplex x = operand(b, inverse ? 1 : 3), z = operand(b, inverse ? 3 : 1);
    finish(b, 0, plus(plus(w, y), plus(x, z)));
    finish(b, 2, minus(plus(w, y), plus(x, z)));
    finish_pair(b, 1, 3, minus(w, y), minus(x, z));
}

/* Operands j and radix - j meet conjugate roots, so their sum and difference need real factors. */
INLINE void butterfly_of_odd(const Butterfly *b, int radix, VecComplex *sums,
                             VecComplex *differences) {
    VecComplex first = operand(b, 0), total = first;
    int half = radix / 2;
    _Pragma("GCC unroll 2") for (int j = 0; j < half; j++) {
        VecComplex x = operand(b, j + 1), y = operand(b, radix - 1 - j);
        sums[j] = plus(x, y);
        differences[j] = minus(x, y);
        total = plus(total, sums[j]);
    }
    finish(b, 0, total);
    _Pragma("GCC unroll 2") for (int k = 1; k <= half; k++) {
        VecComplex even = first, odd = {0};
        int power = 0;
        _Pragma("GCC unroll 2") for (int j = 0; j < half; j++) {
            power += power + k < radix ? k : k - radix;
            even = add_scaled(even, sums[j], b->roots[power * b->root_stride]);
            odd = add_scaled(odd, differences[j], b->roots[power * b->root_stride + 1]);
        }
        finish_pair(b, k, radix - k, even, odd);
    }
}

/* `done` is the product of the earlier radices. `room` is for an odd radix: as many elements. */
INLINE void pass(const FftPasses *p, const FftData *data, int radix, int64_t done, bool inverse,
                 VecComplex *room) {
    int64_t part = p->length / radix;
    Butterfly b = {data->spare, data->now, p->roots, done * ELEMENT, part * ELEMENT, 2 * part, 0};
    for (int64_t first = 0; first < part; first += done, b.to += (radix - 1) * b.to_stride) {
        b.twiddle_stride = 2 * first;
        for (int64_t i = 0; i < done; i++, b.to += ELEMENT, b.from += ELEMENT) {
            if (radix == 2)
                butterfly_of_two(&b);
            else if (radix == 4)
                butterfly_of_four(&b, inverse);
            else
                butterfly_of_odd(&b, radix, room, room + radix / 2);
        }
    }
}

static void transform_short(const FftPasses *p, bool inverse, FftData *data) {
    int64_t done = 1;
    for (const uint8_t *radix = p->radices; *radix; done *= *radix++, trade(data)) {
        assert(*radix <= FFT_LARGEST_RADIX);
        VecComplex few[4], many[FFT_LARGEST_RADIX];
        if (*radix == 2)
            pass(p, data, 2, done, inverse, NULL);
        else if (*radix == 4)
            pass(p, data, 4, done, inverse, NULL);
        else if (*radix == 3)
            pass(p, data, 3, done, inverse, few);
        else if (*radix == 5)
            pass(p, data, 5, done, inverse, few);
        else
            pass(p, data, *radix | 1, done, inverse, many);
    }
}

/* ---- Between memory and lines that go side by side ---- */

/* Lines of `count` elements, each of one or two `parts`. */
typedef struct FftLines {
    FftStrides strides;
    int64_t lines, count, parts;
} FftLines;

/* Gives a vector for each part, and may write LANES more. Lanes without a line are zero. */
static void gather(float *to, const float *from, FftLines l) {
    int64_t floats = l.count * l.parts, along = l.strides.along, across = l.strides.across;
    if (along == l.parts) {
        for (int64_t i = 0; i < floats; i += LANES) {
            Vec square[LANES];
            int64_t part = min_int(LANES, floats - i);
            UNROLL for (int64_t j = 0; j < LANES; j++) square[j] =
                j < l.lines ? vec_load_part(from + j * across + i, part) : (Vec){0};
            vec_transpose(square);
            UNROLL for (int64_t j = 0; j < LANES; j++) vec_store(to + (i + j) * LANES, square[j]);
        }
    } else if (across == l.parts && l.parts == 1) {
        for (int64_t i = 0; i < l.count; i++)
            vec_store(to + i * LANES, vec_load_some(from + i * along, l.lines));
    } else if (across == l.parts) {
        for (int64_t i = 0; i < l.count; i++)
            element_store(to + i * ELEMENT, pairs_load(from + i * along, l.lines));
    } else {
        memset(to, 0, (size_t)floats * sizeof(Vec));
        for (int64_t i = 0; i < l.count; i++)
            for (int64_t part = 0; part < l.parts; part++, to += LANES)
                for (int64_t j = 0; j < l.lines; j++)
                    to[j] = from[i * along + j * across + part];
    }
}

/* The reverse, which may read LANES more vectors. */
static void scatter(float *to, const float *from, FftLines l, float gain) {
    int64_t floats = l.count * l.parts, along = l.strides.along, across = l.strides.across;
    if (along == l.parts) {
        for (int64_t i = 0; i < floats; i += LANES) {
            Vec square[LANES];
            int64_t part = min_int(LANES, floats - i);
            UNROLL for (int64_t j = 0; j < LANES; j++) square[j] =
                vec_load(from + (i + j) * LANES) * gain;
            vec_transpose(square);
            for (int64_t j = 0; j < l.lines; j++)
                vec_store_part(to + j * across + i, square[j], part);
        }
    } else if (across == l.parts && l.parts == 1) {
        for (int64_t i = 0; i < l.count; i++)
            vec_store_part(to + i * along, vec_load(from + i * LANES) * gain, l.lines);
    } else if (across == l.parts) {
        for (int64_t i = 0; i < l.count; i++) {
            VecComplex z = element_load(from + i * ELEMENT);
            pairs_store(to + i * along, (VecComplex){z.re * gain, z.im * gain}, l.lines);
        }
    } else {
        for (int64_t i = 0; i < l.count; i++)
            for (int64_t part = 0; part < l.parts; part++, from += LANES)
                for (int64_t j = 0; j < l.lines; j++)
                    to[i * along + j * across + part] = from[j] * gain;
    }
}

/* ---- What is the same for a line alone, which is pairs, and for lines side by side ---- */

/* The floats in one part of an element. */
INLINE int64_t width_of(const Fft *f) {
    return f->alone ? 1 : LANES;
}

/* These take element i, or if `alone` LANES elements from there on. */
INLINE VecComplex data_load(bool alone, const float *x, int64_t i) {
    return alone ? pairs_load(x + 2 * i, LANES) : element_load(x + i * ELEMENT);
}

INLINE void data_store(bool alone, float *x, int64_t i, VecComplex z) {
    if (alone)
        pairs_store(x + 2 * i, z, LANES);
    else
        element_store(x + i * ELEMENT, z);
}

INLINE VecComplex table_load(bool alone, const float *table, int64_t i) {
    return alone ? pairs_load(table + 2 * i, LANES) : splat(table + 2 * i);
}

/* `before` and `after` multiply the imaginary parts, so -1 conjugates. */
static void multiply(bool alone, float *x, const float *table, int64_t count, float before,
                     float after) {
    for (int64_t i = 0; i < count; i += alone ? LANES : 1) {
        VecComplex z = data_load(alone, x, i);
        z = times((VecComplex){z.re, z.im * before}, table_load(alone, table, i));
        data_store(alone, x, i, (VecComplex){z.re, z.im * after});
    }
}

/* Between the spectrum of a real line and that of its neighbours taken as pairs, either way. */
static void untangle(const Fft *f, FftData *data, int64_t count) {
    const bool alone = f->alone;
    const int64_t step = alone ? LANES : 1, last = f->points - (step - 1);
    const float *from = data->now, *turns = f->turns;
    float *to = data->spare, gain = f->form == FFT_FROM_REAL ? 0.5F : 1;
    for (int64_t i = 0; i < count; i += step) {
        VecComplex z = data_load(alone, from, i), twin = data_load(alone, from, last - i);
        twin = alone ? pairs_reversed(twin) : twin;
        twin.im = -twin.im;
        z = plus(plus(z, twin), times(minus(z, twin), table_load(alone, turns, i)));
        data_store(alone, to, i, (VecComplex){z.re * gain, z.im * gain});
    }
    trade(data);
}

/* Copies `count` parts, which lie these many parts apart. */
static void copy_parts(const Fft *f, float *to, int64_t to_step, const float *from,
                       int64_t from_step, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        if (f->alone)
            to[i * to_step] = from[i * from_step];
        else
            vec_store(to + i * to_step * LANES, vec_load(from + i * from_step * LANES));
    }
}

static void fill_part(const Fft *f, float *x, int64_t part, float value) {
    for (int64_t i = 0; i < width_of(f); i++)
        x[part * width_of(f) + i] = value;
}

static void clear_elements(const Fft *f, float *x, int64_t first, int64_t end) {
    memset(x + 2 * first * width_of(f), 0, (size_t)(2 * (end - first) * width_of(f)) * sizeof *x);
}

/* Of `work` elements. A line alone is a matrix, whose short lines are transformed in `block`. */
static void transform_smooth(const Fft *f, FftData *data, FftData *block) {
    if (!f->alone) {
        transform_short(&f->columns, f->inverse, data);
        return;
    }
    int64_t height = f->columns.length, width = f->rows.length;
    for (int64_t i = 0; i < width; i += LANES) {
        FftLines columns = {{2 * width, 2}, min_int(LANES, width - i), height, 2};
        gather(block->now, data->now + 2 * i, columns);
        transform_short(&f->columns, f->inverse, block);
        scatter(data->now + 2 * i, block->now, columns, 1);
    }
    multiply(true, data->now, f->twiddles, f->work, 1, 1);
    for (int64_t i = 0; i < height; i += LANES) {
        FftLines rows = {{2, 2 * width}, min_int(LANES, height - i), width, 2};
        gather(block->now, data->now + 2 * i * width, rows);
        transform_short(&f->rows, f->inverse, block);
        rows.strides = (FftStrides){2 * height, 2};
        scatter(data->spare + 2 * i, block->now, rows, 1);
    }
    trade(data);
}

/* Of `points` elements. The opposite transform is the conjugate of the conjugate's. */
static void transform_complex(const Fft *f, FftData *data, FftData *block) {
    if (f->chirp) {
        multiply(f->alone, data->now, f->chirp, f->points, 1, 1);
        clear_elements(f, data->now, f->points, f->work);
        transform_smooth(f, data, block);
        multiply(f->alone, data->now, f->response, f->work, 1, -1);
    }
    transform_smooth(f, data, block);
    if (f->chirp)
        multiply(f->alone, data->now, f->chirp, f->points, -1, 1);
}

/* The frequencies 0 and length / 2 are real. An inverse is the conjugate, down to its zeros. */
static void transform_from_real(const Fft *f, FftData *data, FftData *block) {
    float zero = f->inverse ? -0.0F : 0.0F;
    if (!f->turns) {
        clear_elements(f, data->spare, 0, f->points);
        copy_parts(f, data->spare, 2, data->now, 1, f->points);
        trade(data);
    }
    transform_complex(f, data, block);
    if (f->turns) {
        copy_parts(f, data->now + 2 * f->points * width_of(f), 1, data->now, 1, 2);
        untangle(f, data, f->points + 1);
        fill_part(f, data->now, 2 * f->points + 1, zero);
    }
    fill_part(f, data->now, 1, zero);
}

/* At an odd length, each frequency but 0 stands for its missing twin too, and so is doubled. */
static void transform_to_real(const Fft *f, FftData *data, FftData *block) {
    fill_part(f, data->now, 1, 0);
    if (f->turns) {
        fill_part(f, data->now, 2 * f->points + 1, 0);
        untangle(f, data, f->points);
        transform_complex(f, data, block);
        return;
    }
    int64_t half = f->length / 2 + 1;
    for (int64_t i = 2 * width_of(f); i < 2 * half * width_of(f); i++)
        data->now[i] *= 2;
    clear_elements(f, data->now, half, f->points);
    transform_complex(f, data, block);
    copy_parts(f, data->spare, 1, data->now, 2, f->points);
    trade(data);
}

/* ---- Whole transforms ---- */

/* Each buffer has a margin before it, for `untangle`, and after it. */
static int64_t buffer_floats(int64_t elements, int64_t width) {
    return round_up(2 * width * (elements + 1 + LANES) + ELEMENT, 16);
}

static int64_t block_floats(const Fft *f) {
    return f->alone ? buffer_floats(max_int(f->columns.length, f->rows.length), LANES) : 0;
}

static size_t scratch_bytes(const Fft *f) {
    return (size_t)(2 * (buffer_floats(f->work, width_of(f)) + block_floats(f))) * sizeof(float);
}

static void copy_line(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                      FftLines l, float gain) {
    if (to_stride == l.parts && from_stride == l.parts) {
        for (int64_t i = 0, floats = l.count * l.parts; i < floats; i += LANES) {
            int64_t part = min_int(LANES, floats - i);
            vec_store_part(to + i, vec_load_some(from + i, part) * gain, part);
        }
        return;
    }
    for (int64_t i = 0; i < l.count; i++)
        for (int64_t part = 0; part < l.parts; part++)
            to[i * to_stride + part] = from[i * from_stride + part] * gain;
}

static void transform(const Fft *f, float *to, FftStrides to_strides, const float *from,
                      FftStrides from_strides, int64_t lines, void *scratch) {
    assert(f->length > 0 && lines > 0 && lines <= (f->alone ? 1 : LANES));
    int64_t floats = buffer_floats(f->work, width_of(f)), half = f->length / 2 + 1;
    float *start = (float *)scratch + ELEMENT;
    FftData data = {start, start + floats}, block = {0};
    FftLines in = {from_strides, lines, f->form == FFT_TO_REAL ? half : f->length,
                   f->form == FFT_FROM_REAL ? 1 : 2};
    FftLines out = {to_strides, lines, f->form == FFT_FROM_REAL ? half : f->length,
                    f->form == FFT_TO_REAL ? 1 : 2};
    if (f->alone) {
        block = (FftData){start + 2 * floats, start + 2 * floats + block_floats(f)};
        copy_line(data.now, in.parts, from, from_strides.along, in, 1);
    } else {
        gather(data.now, from, in);
    }
    if (f->form == FFT_FROM_REAL)
        transform_from_real(f, &data, &block);
    else if (f->form == FFT_TO_REAL)
        transform_to_real(f, &data, &block);
    else
        transform_complex(f, &data, &block);
    if (f->alone)
        copy_line(to, to_strides.along, data.now, out.parts, out, f->gain);
    else
        scatter(to, data.now, out, f->gain);
}

const FftKernels ISA_NAME(fft_kernels) = {LANES, scratch_bytes, transform};
