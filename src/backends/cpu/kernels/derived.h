/* The forms of weights that cache.h keeps. */
#pragma once

/* Files hold these numbers. A form that changes in any way takes a new one. */
typedef enum DerivedForm {
    DERIVED_NOTHING = 0,
    DERIVED_FLOAT_PANELS = 1,
    DERIVED_INT8_PANELS = 2,
    DERIVED_NORM_LIMITS = 3,
    DERIVED_COLUMN_TOTALS = 4,
    DERIVED_WINOGRAD = 5,
    DERIVED_EVEN_PAIRS = 6,
    DERIVED_ODD_PAIRS = 7,
} DerivedForm;
