/* `compare --float`: where a quantized model's accuracy goes. */
#pragma once

#include "compiler/report.h"

/* Sets `float` in the findings. */
Status attribute_noise(const Trial *trial, json_t *findings);
void print_attribution(Text *text, const json_t *attribution);
