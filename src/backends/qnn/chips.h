/* What the user's settings mean to Qualcomm's libraries. */
#pragma once

#include "backends/kit/kit.h"

typedef struct Chip {
    const char *name, *soc_model;
    int generation; /* of its HTP, as in V73 */
} Chip;

/* The first HTP with float16, and with products of two 16-bit tensors. */
enum { FULL_HTP = 73 };

extern const char *const option_keys[];

/* The two that follow need this to pass. */
Status settings_check(const rush_settings *settings);
const Chip *chip_of(const rush_settings *settings);
const char *power_mode_of(const rush_settings *settings);
