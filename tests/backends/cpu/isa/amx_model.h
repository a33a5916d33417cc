/* AMX in plain C, after the pseudocode in Intel's manual. What would fault there aborts here. */
#ifndef RUSH_TESTS_ISA_AMX_MODEL_H
#define RUSH_TESTS_ISA_AMX_MODEL_H

#include <stdint.h>

void model_ldtilecfg(const void *config);
void model_tilerelease(void);
void model_tileloadd(int tile, const void *from, int64_t stride);
void model_tilestored(int tile, void *to, int64_t stride);
void model_tdpbusd(int sums, int rows, int weights);
void model_tdpbf16ps(int sums, int rows, int weights);

/* One element of vcvtne2ps2bf16. */
uint16_t model_to_bf16(float x);

#endif
