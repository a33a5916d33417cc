/* The window functions of signal processing. Those of torch.signal.windows export as arithmetic. */
#include "import/graph/converter.h"

#include <math.h>

enum { HANN, HAMMING, BLACKMAN, BARTLETT, KAISER };

/* Each of these takes float64 positions, from -1 at the start of the window to 1 at its end. */

static Value *cosines(Call *c, Value *at) {
    static const double all_terms[][3] = {
        [HANN] = {0.5, 0.5}, [HAMMING] = {0.54, 0.46}, [BLACKMAN] = {0.42, 0.5, 0.08}};
    Builder *b = c->b;
    const double *terms = all_terms[c->row->option];
    Value *first = build_unary(b, "cos", build_by(b, "mul", at, M_PI));
    Value *second = build_unary(b, "cos", build_by(b, "mul", at, 2 * M_PI));
    first = build_by(b, "mul", first, arg_real(c, "beta", terms[1]));
    Value *y = build_add(b, build_by(b, "mul", second, terms[2]), first);
    return build_by(b, "add", y, arg_real(c, "alpha", terms[0]));
}

/* A ratio of Bessel functions, each without its growing factor, so that neither overflows. */
static Value *kaiser(Call *c, Value *at) {
    Builder *b = c->b;
    Value *beta = build_real(b, RUSH_F64, fabs(arg_real(c, "beta", 12)));
    Value *root = build_unary(b, "sqrt", build_from_one(b, build_mul(b, at, at)));
    Value *x = build_mul(b, root, beta), *top = build_unary(b, "i0e", x);
    Value *ratio = build_div(b, top, build_unary(b, "i0e", beta));
    return build_mul(b, ratio, build_unary(b, "exp", build_sub(b, x, beta)));
}

static Value *window(Call *c) {
    Builder *b = c->b;
    int64_t length = arg_int(c, "window_length", 0);
    Value *i = build_convert(b, build_iota(b, SIZE(length)), RUSH_F64);
    if (length <= 1)
        return as_result(c, build_filled(b, i, 1));
    double middle = (double)(length - !arg_bool(c, "periodic", true)) / 2;
    Value *at = build_by(b, "div", build_by(b, "sub", i, middle), middle);
    Value *y = c->row->option == BARTLETT ? build_from_one(b, build_unary(b, "abs", at))
               : c->row->option == KAISER ? kaiser(c, at)
                                          : cosines(c, at);
    return as_result(c, y);
}

#define CORE "iota binary convert unary"

const Converter window_functions_converters[] = {
    {OPS("aten.hann_window.default", "aten.hann_window.periodic"), window, CORE, .option = HANN},
    {OPS("aten.hamming_window.default", "aten.hamming_window.periodic",
         "aten.hamming_window.periodic_alpha", "aten.hamming_window.periodic_alpha_beta"),
     window, CORE, .option = HAMMING},
    {OPS("aten.blackman_window.default", "aten.blackman_window.periodic"), window, CORE,
     .option = BLACKMAN},
    {OPS("aten.bartlett_window.default", "aten.bartlett_window.periodic"), window, CORE,
     .option = BARTLETT},
    {OPS("aten.kaiser_window.default", "aten.kaiser_window.periodic", "aten.kaiser_window.beta"),
     window, CORE, .option = KAISER},
    {0},
};
