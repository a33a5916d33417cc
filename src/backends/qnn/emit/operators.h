/* The operators that the qnn backend takes. Each function gives the node's first output, in any
 * type that holds it. */
#pragma once

#include "emit/emitter.h"

/* X(operator, its domains, the highest rank of its operands) */
#define OPERATORS(X)                                                                               \
    X(reshape, ANY, MAX_RANK)                                                                      \
    X(permute, ANY, MAX_RANK)                                                                      \
    X(slice, ANY, 5)                                                                               \
    X(expand, ANY, 4)                                                                              \
    X(concat, ANY, 4)                                                                              \
    X(pad, REALS, 4)                                                                               \
    X(index, ANY, 5)                                                                               \
    X(gather, NUMBERS, 4)                                                                          \
    X(index_put, NUMBERS, 4)                                                                       \
    X(scatter, NUMBERS, 4)                                                                         \
    X(slice_put, NUMBERS, 4)                                                                       \
    X(unary, ANY, 4)                                                                               \
    X(binary, ANY, 4)                                                                              \
    X(clamp, NUMBERS, 4)                                                                           \
    X(select, NUMBERS, 4)                                                                          \
    X(convert, ANY, 5)                                                                             \
    X(reduce, NUMBERS, 4)                                                                          \
    X(scan, NUMBERS, 4)                                                                            \
    X(sort, FLOAT, 4)                                                                              \
    X(softmax, REALS, 4)                                                                           \
    X(layer_norm, REALS, 4)                                                                        \
    X(group_norm, REALS, 4)                                                                        \
    X(matmul, REALS, 4)                                                                            \
    X(block_matmul, FLOAT, 4)                                                                      \
    X(conv, REALS, 4)                                                                              \
    X(conv_transpose, REALS, 4)                                                                    \
    X(attention, REALS, 4)                                                                         \
    X(pool, REALS, 4)                                                                              \
    X(adaptive_pool, REALS, 4)                                                                     \
    X(resize, REALS, 4)                                                                            \
    X(grid_sample, REALS, 4)

#define DECLARE(name, domains, rank) HtpTensor emit_##name(OnnxEmitter *e);
OPERATORS(DECLARE)
#undef DECLARE

/* Of a product with constant weights. */
HtpTensor first_factor(OnnxEmitter *e);
