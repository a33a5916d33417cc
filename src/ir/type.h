/* Dtypes, shapes and quantization parameters. */
#pragma once

#include "base/status.h"
#include "rushlight_backend.h"

typedef rush_dtype Dtype;
typedef rush_quant Quant;
typedef rush_tensor Tensor;
typedef rush_view View;

enum { MAX_RANK = RUSH_MAX_RANK, UNKNOWN = RUSH_UNKNOWN };
/* No tensor has more elements, so that offsets in bytes cannot overflow. */
#define MAX_SIZE ((int64_t)1 << 40) /* of an axis, on any system */
#if SIZE_MAX > UINT32_MAX
#define MAX_ELEMENTS MAX_SIZE
#define ELEMENT_LIMIT "the limit of 2^40 elements"
#else /* so that the bytes of any tensor fit a size_t, with room for padding */
#define MAX_ELEMENTS (((int64_t)1 << 28) - 1024)
#define ELEMENT_LIMIT "a 32-bit system's limit of 2^28 elements"
#endif

bool dtype_is_float(Dtype dtype); /* f16, bf16, f32, f64 */
static inline bool dtype_is_half(Dtype dtype) {
    return dtype == RUSH_F16 || dtype == RUSH_BF16;
}
bool dtype_is_integer(Dtype dtype); /* not bool */
bool dtype_is_complex(Dtype dtype);
/* The type of a complex number's two parts. Any other dtype is its own. */
Dtype dtype_part(Dtype dtype);
/* complex128 for itself and for float64, and otherwise complex64. */
Dtype dtype_complex(Dtype dtype);
/* For an integer or bool. */
int64_t dtype_min(Dtype dtype);
int64_t dtype_max(Dtype dtype);

/* The macros take a pointer to a Value or a Tensor. */

/* UNKNOWN if any size is, unless another is 0. Saturates just past MAX_ELEMENTS. */
int64_t shape_elements(const int64_t *shape, int rank);
#define ELEMENTS(x) shape_elements((x)->shape, (x)->rank)
/* Of a known shape, stored row-major. */
#define BYTES(x) ((size_t)ELEMENTS(x) * rush_dtype_size((x)->dtype))

bool shape_known(const int64_t *shape, int rank);
#define SHAPE_KNOWN(x) shape_known((x)->shape, (x)->rank)

/* UNKNOWN equals UNKNOWN here, though the two may turn out to differ. */
bool shape_equal(const int64_t *a, int a_rank, const int64_t *b, int b_rank);
#define SAME_SHAPE(a, b) shape_equal((a)->shape, (a)->rank, (b)->shape, (b)->rank)

/* "[2, ?, 7]", for messages. */
typedef struct ShapeText {
    char text[MAX_RANK * 22 + 3];
} ShapeText;
ShapeText shape_text(const int64_t *shape, int rank);
#define SHAPE_TEXT(x) (shape_text((x)->shape, (x)->rank).text)

View view_row_major(const int64_t *shape, int rank);
/* Copies the elements of one view to another; the two do not overlap. */
void view_copy(void *to, const View *to_view, const void *from, const View *from_view,
               const int64_t *shape, int rank, size_t element_size);

/* The dtype that a node computes with: f32 for a quantized value. */
static inline Dtype real_dtype(const rush_value *value) {
    return value->quant ? RUSH_F32 : value->dtype;
}

/* Either may be NULL. */
bool quant_equal(const Quant *a, const Quant *b);
/* How many blocks cover a shape, or UNKNOWN. */
int64_t quant_block_count(const int64_t *block, const int64_t *shape, int rank);
