/* Casts between the real types. */
#include "backends/cpu/kernels/elementwise/halves.h"
#include "backends/cpu/kernels/elementwise/loops.h"
#include "backends/cpu/kernels/vec_math.h"

#define DEFINE_CAST(name, To, From, result) DEFINE_LOOP(name, To, From, From, 1, result)

/* ---- 16-bit floats ---- */

static void f16_to_f32(void *to, const void *const *operands, int64_t count) {
    assert(to != operands[0] || !count);
    const uint16_t *from = operands[0];
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        vec_store((float *)to + i, vec_load_f16(from + i));
    uint16_t rest[LANES] = {0};
    memcpy(rest, from + i, (size_t)(count - i) * sizeof *from);
    vec_store_part((float *)to + i, vec_load_f16(rest), count - i);
}

#ifdef HAS_VEC_STORE_F16
static void f32_to_f16(void *to, const void *const *operands, int64_t count) {
    assert(to != operands[0] || !count);
    const float *from = operands[0];
    uint16_t *halves = to;
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        vec_store_f16(halves + i, vec_load(from + i));
    for (; i < count; i++)
        halves[i] = (uint16_t)f16_of(from[i]);
}
#else
DEFINE_CAST(f32_to_f16, uint16_t, float, f16_of(a))
#endif

DEFINE_CAST(bf16_to_f32, float, uint16_t, float_from_bits((uint32_t)a << 16))
DEFINE_CAST(f32_to_bf16, uint16_t, float, a != a ? 0x7fc0 : round_off(float_bits(a), 16))

/* ---- Floats to integers ---- */

/* What does not fit gives what x86 gives PyTorch, and narrower types take the low bits of that. */
INLINE int64_t truncated(double x) {
    return fabs(x) < 0x1p63 ? (int64_t)x : INT64_MIN;
}

DEFINE_CAST(f32_to_i64, int64_t, float, truncated(a))
DEFINE_CAST(f64_to_i64, int64_t, double, truncated(a))
DEFINE_CAST(f64_to_i32, uint32_t, double, truncated(a))

static void f32_to_i32(void *to, const void *const *operands, int64_t count) {
    assert(to != operands[0] || !count);
    const float *from = operands[0];
    uint32_t *words = to;
    int64_t i = 0;
    for (; i + LANES <= count && !vec_any(~(vec_abs(vec_load(from + i)) < 0x1p31F)); i += LANES)
        ints_store(words + i, __builtin_convertvector(vec_load(from + i), VecInt));
    for (; i < count; i++)
        words[i] = (uint32_t)truncated(from[i]);
}

/* ---- The others ---- */

DEFINE_CAST(f32_to_f64, double, float, a)
DEFINE_CAST(f64_to_f32, float, double, a)
DEFINE_CAST(u8_to_f32, float, uint8_t, a)
DEFINE_CAST(i32_to_f32, float, int32_t, a)
DEFINE_CAST(i32_to_f64, double, int32_t, a)
DEFINE_CAST(i64_to_f32, float, int64_t, a)
DEFINE_CAST(i64_to_f64, double, int64_t, a)

DEFINE_CAST(f32_to_bool, uint8_t, float, a != 0)
DEFINE_CAST(f64_to_bool, uint8_t, double, a != 0)
DEFINE_CAST(u8_to_bool, uint8_t, uint8_t, a != 0)
DEFINE_CAST(i32_to_bool, uint8_t, int32_t, a != 0)
DEFINE_CAST(i64_to_bool, uint8_t, int64_t, a != 0)

DEFINE_CAST(i8_to_i32, int32_t, int8_t, a)
DEFINE_CAST(u8_to_i32, int32_t, uint8_t, a)
DEFINE_CAST(i16_to_i32, int32_t, int16_t, a)
DEFINE_CAST(u16_to_i32, int32_t, uint16_t, a)
DEFINE_CAST(i32_to_u8, uint8_t, int32_t, a)
DEFINE_CAST(i32_to_u16, uint16_t, int32_t, a)
DEFINE_CAST(i32_to_i64, int64_t, int32_t, a)
DEFINE_CAST(i64_to_i32, uint32_t, int64_t, a)

#define DEFINE_COPY(size)                                                                          \
    static void copy_##size(void *to, const void *const *operands, int64_t count) {                \
        assert(are_apart(to, operands[0], count *(size)));                                         \
        memcpy(to, operands[0], (size_t)count *(size));                                            \
    }
DEFINE_COPY(1)
DEFINE_COPY(2)
DEFINE_COPY(4)
DEFINE_COPY(8)

/* clang-format off */
const CastKernels ISA_NAME(cast_kernels) = {{
    [RUSH_F16] = {[RUSH_F16] = copy_2, [RUSH_F32] = f16_to_f32},
    [RUSH_BF16] = {[RUSH_BF16] = copy_2, [RUSH_F32] = bf16_to_f32},
    [RUSH_F32] = {[RUSH_F32] = copy_4, [RUSH_F64] = f32_to_f64, [RUSH_F16] = f32_to_f16,
                  [RUSH_BF16] = f32_to_bf16, [RUSH_BOOL] = f32_to_bool, [RUSH_I32] = f32_to_i32,
                  [RUSH_I64] = f32_to_i64},
    [RUSH_F64] = {[RUSH_F64] = copy_8, [RUSH_F32] = f64_to_f32, [RUSH_BOOL] = f64_to_bool,
                  [RUSH_I32] = f64_to_i32, [RUSH_I64] = f64_to_i64},
    [RUSH_BOOL] = {[RUSH_BOOL] = u8_to_bool, [RUSH_I8] = copy_1, [RUSH_U8] = copy_1,
                   [RUSH_I32] = u8_to_i32, [RUSH_F32] = u8_to_f32},
    [RUSH_I8] = {[RUSH_I8] = copy_1, [RUSH_U8] = copy_1, [RUSH_BOOL] = u8_to_bool,
                 [RUSH_I32] = i8_to_i32},
    [RUSH_U8] = {[RUSH_U8] = copy_1, [RUSH_I8] = copy_1, [RUSH_BOOL] = u8_to_bool,
                 [RUSH_I32] = u8_to_i32, [RUSH_F32] = u8_to_f32},
    [RUSH_I16] = {[RUSH_I16] = copy_2, [RUSH_I32] = i16_to_i32},
    [RUSH_U16] = {[RUSH_U16] = copy_2, [RUSH_I32] = u16_to_i32},
    [RUSH_I32] = {[RUSH_I32] = copy_4, [RUSH_F32] = i32_to_f32, [RUSH_F64] = i32_to_f64,
                  [RUSH_BOOL] = i32_to_bool, [RUSH_I8] = i32_to_u8, [RUSH_U8] = i32_to_u8,
                  [RUSH_I16] = i32_to_u16, [RUSH_U16] = i32_to_u16, [RUSH_I64] = i32_to_i64},
    [RUSH_I64] = {[RUSH_I64] = copy_8, [RUSH_F32] = i64_to_f32, [RUSH_F64] = i64_to_f64,
                  [RUSH_BOOL] = i64_to_bool, [RUSH_I32] = i64_to_i32},
}};
/* clang-format on */
