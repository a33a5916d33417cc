#include "backends/cpu/kernels/float/widen.h"

#include "backends/cpu/kernels/float/lanes.h"

INLINE void widen_as(float *to, const PanelStretch *s, WeightFormat format) {
    const int64_t count = s->depth * PANEL;
    for (int64_t column = 0; column < s->columns; column += PANEL, to += count) {
        const void *from = weights_plus(s->weights, format, column / PANEL * s->panel_stride);
        Vec gains[PANEL_VECS];
        UNROLL for (int64_t v = 0, at = column; v < PANEL_VECS; v++, at += LANES) {
            gains[v] = load_gains(s->gains, at, s->columns - at);
        }
        _Pragma("GCC unroll 2") for (int64_t k = 0; k < count; k += PANEL) {
            UNROLL for (int64_t v = 0, at = k; v < PANEL_VECS; v++, at += LANES) {
                vec_store(to + at, load_weights(from, at, format) * gains[v]);
            }
        }
    }
}

static void panels(float *to, const PanelStretch *from) {
    assert(from->format < NO_FORMAT && weight_formats[from->format].layout == IN_PANELS);
    UNROLL for (WeightFormat format = 0; format < NO_FORMAT; format++) {
        if (weight_formats[format].layout == IN_PANELS && format == from->format)
            widen_as(to, from, format);
    }
}

const WidenKernels ISA_NAME(widen_kernels) = {panels};
