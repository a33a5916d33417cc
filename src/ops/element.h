/* Reads and writes the elements of any real dtype through double or int64, with PyTorch's casts. */
#pragma once

#include "ir/type.h"

double load_real(const void *data, Dtype dtype, int64_t index);
int64_t load_int(const void *data, Dtype dtype, int64_t index);
void store_real(void *data, Dtype dtype, int64_t index, double value);
void store_int(void *data, Dtype dtype, int64_t index, int64_t value);

/* The nearest that a float type holds. */
double round_real(Dtype dtype, double number);

/* Integers have no NaN, and any step in its place would pass for a result. So rounding one is a
 * failure, except by a scale that is not finite, which carries the NaN on by itself. */
Status fail_rounding_nan(void);
/* Between a float32 tensor and an integer one of the same shape. */
Status quantize_elements(const Tensor *to, const Tensor *from, const Quant *quant);
Status dequantize_elements(const Tensor *to, const Tensor *from, const Quant *quant);
