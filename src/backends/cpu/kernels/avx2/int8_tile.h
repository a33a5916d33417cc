/* Exact 8-bit products on AVX2.
 *
 * vpmaddubsw does twice the multiplications of vpmaddwd, but leaves each pair's sum in a 16-bit
 * lane, and widening that costs as much again. The longer a lane can accumulate before it is
 * widened, the faster the product: call that number of quads the run.
 *
 * A lane's sum over a run is at most |x| |w|, the norms of the activations and the weights that it
 * meets (Cauchy-Schwarz). `survey` turns the largest |w| among the columns into a limit on |x|.
 * `encode` holds each run of activations to its limit by taking out the largest ones, the strays,
 * which are multiplied singly. Real activations are mostly small, so strays are few. A tile that
 * has too many tries a shorter run, or to have its rows centred, and in the end is widened to 16
 * bits. A run of 1 needs only that no pair saturates, whatever the weights. Every way gives the
 * exact sums. */
#pragma once

#include "backends/cpu/kernels/int8/group.h"
#include "backends/cpu/kernels/int8/product.h"

enum { CHUNK = 32 }; /* the activations in one vector: 8 quads */

typedef __m256i Bits;

/* How a tile holds x, the activations less their zero point. vpmaddubsw takes one unsigned and one
 * signed operand. */
typedef enum ByteForm {
    /* x >= 0, as after a ReLU. Only the weights of one sign then count towards |w|. */
    UNSIGNED,
    /* x fits a signed byte, and the weights are raised by 128. That adds 128 x to a lane, so the
     * lane starts from minus the run's total of that, and wraps around on its way. A pair saturates
     * and does not wrap, so no pair of x may sum to more than 128. */
    SIGNED,
    WIDENED,
} ByteForm;

typedef struct ByteMethod {
    ByteForm form;
    int run;  /* one of 16 is two of 8, each held to half of the bound */
    int cost; /* tenths of a cycle, for one chunk times one panel */
    /* Neighbouring rows are often alike. Then x is each one's difference from a typical row, the
     * centre, whose own sums are found once and added to all. */
    bool centred;
} ByteMethod;

typedef struct Stray {
    int32_t position;
    int16_t row, value;
} Stray;

/* After this header come the rows, and then the strays. A row is a plane of bytes; SIGNED
 * adds a plane with each quad's starting lanes, or for a run of 1 the row's starting sum; WIDENED
 * is two planes long. */
typedef struct EncodedTile {
    _Alignas(64) ByteMethod method;
    int64_t rows, plane, row_bytes;
    int64_t stray_count;
    uint8_t *centre; /* at the tile's end: a plane as read_chunk gives it, then a SIGNED row */
} EncodedTile;

INLINE Bits load(const void *from) {
    return _mm256_loadu_si256(from);
}

#define EACH_ROW(rows) UNROLL for (int64_t r = 0; r < (rows); r++)
#define EACH_HALF UNROLL for (int64_t h = 0; h < 2; h++)

/* Int8ProductKernels.multiply */
void int8_multiply_avx2(const void *memory, const Int8Weights *weights, int64_t first,
                        int64_t count, int32_t *sums);
