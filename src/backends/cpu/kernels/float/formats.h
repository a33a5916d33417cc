/* The forms in which a float product reads its weights. */
#pragma once

#include "ir/type.h"

/* A cache line of floats on every instruction set, so that one file suits them all. */
enum { PANEL = 16 };

typedef enum WeightLayout {
    BY_STRIDES, /* wherever they lie */
    IN_PANELS,  /* [column / PANEL][depth][column % PANEL], padded with zeros */
} WeightLayout;

/* A name, a type, the C type that holds it, a layout, and a loader from isa.h, which gives LANES
 * neighbours as floats.
 *
 * Tiles multiply F32_PANELS where they lie. Any other format is widened into such panels, a part at
 * a time, or, for a few rows, straight into registers. A constant is stored in panels if its type
 * has such a row, so a new row changes what files are written, but not how old ones are read. */
#define WEIGHT_FORMATS(X)                                                                          \
    X(F32_STRIDED, RUSH_F32, float, BY_STRIDES, vec_load)                                          \
    X(F32_PANELS, RUSH_F32, float, IN_PANELS, vec_load)                                            \
    X(F16_STRIDED, RUSH_F16, uint16_t, BY_STRIDES, vec_load_f16)                                   \
    X(F16_PANELS, RUSH_F16, uint16_t, IN_PANELS, vec_load_f16)                                     \
    X(BF16_STRIDED, RUSH_BF16, uint16_t, BY_STRIDES, vec_load_bf16)                                \
    X(BF16_PANELS, RUSH_BF16, uint16_t, IN_PANELS, vec_load_bf16)

#define FORMAT_NAME(name, ...) name,
typedef enum WeightFormat { WEIGHT_FORMATS(FORMAT_NAME) NO_FORMAT } WeightFormat;

#define FORMAT_ROW(name, dtype, Element, layout, loader) {dtype, sizeof(Element), layout},
static const struct {
    Dtype dtype;
    int size;
    WeightLayout layout;
} weight_formats[] = {WEIGHT_FORMATS(FORMAT_ROW)};

static inline const void *weights_plus(const void *weights, WeightFormat format, int64_t elements) {
    return (const char *)weights + elements * weight_formats[format].size;
}

static inline WeightFormat weight_format_find(Dtype dtype, WeightLayout layout) {
    WeightFormat format = 0;
    while (format < NO_FORMAT &&
           (weight_formats[format].dtype != dtype || weight_formats[format].layout != layout))
        format++;
    return format;
}
