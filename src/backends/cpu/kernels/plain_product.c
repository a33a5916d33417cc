#include "backends/cpu/kernels/plain_product.h"

#include "backends/cpu/kernels/vec_doubles.h"

/* A tile's sums fill most of the registers. */
enum { ROWS = 6, VECTORS = LANES == 16 ? 4 : 2 };

#define EACH_ROW UNROLL for (int r = 0; r < ROWS; r++)
#define EACH_VECTOR UNROLL for (int v = 0; v < VECTORS; v++)

/* The rows that a last tile lacks repeat its last. */
INLINE const char *row_of(const PanelProduct *p, int64_t row, int64_t size) {
    return (const char *)p->a + min_int(row, p->rows - 1) * p->a_stride * size;
}

#define DEFINE_PRODUCT(name, Element, Vector)                                                      \
    static __attribute__((noinline)) void name##_add(const PanelProduct *p, int64_t row,           \
                                                     const Vector *tile) {                         \
        enum { WIDTH = sizeof(Vector) / sizeof(Element) };                                         \
        for (int64_t end = min_int(row + ROWS, p->rows); row < end; row++, tile += VECTORS) {      \
            Element *to = (Element *)p->to + row * p->to_stride;                                   \
            int64_t i = 0;                                                                         \
            for (; i + WIDTH <= p->columns; i += WIDTH)                                            \
                ints_store(to + i, (VecInt)((Vector)ints_load(to + i) + tile[i / WIDTH]));         \
            for (; i < p->columns; i++)                                                            \
                to[i] += tile[i / WIDTH][i % WIDTH];                                               \
        }                                                                                          \
    }                                                                                              \
    static void name##_multiply(const PanelProduct *p) {                                           \
        assert(is_aligned(p->panel) && p->columns * sizeof(Element) <= VECTORS * sizeof(Vec));     \
        const Vector *panel = p->panel;                                                            \
        for (int64_t row = 0; row < p->rows; row += ROWS) {                                        \
            const Element *a[ROWS];                                                                \
            Vector sums[ROWS][VECTORS], tile[ROWS * VECTORS];                                      \
            EACH_ROW a[r] = (const Element *)row_of(p, row + r, sizeof(Element));                  \
            EACH_ROW EACH_VECTOR sums[r][v] = (Vector){0};                                         \
            for (int64_t k = 0; k < p->depth; k++)                                                 \
                EACH_ROW EACH_VECTOR sums[r][v] += a[r][k] * panel[k * VECTORS + v];               \
            EACH_ROW EACH_VECTOR tile[r * VECTORS + v] = sums[r][v];                               \
            name##_add(p, row, tile);                                                              \
        }                                                                                          \
    }                                                                                              \
    static void name##_dot(void *to, const void *left, const void *right, int64_t depth) {         \
        enum { WIDTH = sizeof(Vector) / sizeof(Element), STEP = 2 * WIDTH };                       \
        assert(depth >= 0);                                                                        \
        const Element *a = left, *b = right;                                                       \
        Vector even = {0}, odd = {0};                                                              \
        int64_t k = 0;                                                                             \
        for (; k + STEP <= depth; k += STEP) {                                                     \
            even += (Vector)ints_load(a + k) * (Vector)ints_load(b + k);                           \
            odd += (Vector)ints_load(a + k + WIDTH) * (Vector)ints_load(b + k + WIDTH);            \
        }                                                                                          \
        Element sum = 0;                                                                           \
        for (int i = 0; k && i < WIDTH; i++)                                                       \
            sum += (even + odd)[i];                                                                \
        for (; k < depth; k++)                                                                     \
            sum += a[k] * b[k];                                                                    \
        *(Element *)to += sum;                                                                     \
    }
DEFINE_PRODUCT(f64, double, Doubles)
DEFINE_PRODUCT(i32, uint32_t, VecBits)
DEFINE_PRODUCT(i64, uint64_t, DoubleBits)

#ifdef HAS_VEC_DOT
/* vec_dot's first bytes are unsigned on x86. There 128 is added to each, and its products taken
 * off the sums. */
#ifdef __aarch64__
#define LIFT 0U
#else
#define LIFT 0x80808080U
#endif

static void make_quads(void *to, const void *from, int64_t depth) {
    assert(is_aligned(to) && is_aligned(from));
    const VecBits *panel = from;
    for (int64_t k = 0; k < depth; k += 4)
        EACH_VECTOR {
            VecBits quads = {0};
            for (int i = 0; i < 4 && k + i < depth; i++)
                quads |= (panel[(k + i) * VECTORS + v] & 255) << 8 * i;
            ((VecBits *)to)[k / 4 * VECTORS + v] = quads;
        }
}

static void multiply_bytes(const PanelProduct *p) {
    assert(is_aligned(p->panel) && p->columns <= (int64_t)VECTORS * LANES);
    const VecInt *panel = p->panel;
    VecInt lifts[VECTORS] = {0};
    for (int64_t k = 0; LIFT && 4 * k < p->depth; k++)
        EACH_VECTOR lifts[v] =
            vec_dot(lifts[v], (VecInt)((VecBits){0} + LIFT), panel[k * VECTORS + v]);
    for (int64_t row = 0; row < p->rows; row += ROWS) {
        const char *a[ROWS];
        VecInt sums[ROWS][VECTORS];
        VecBits tile[ROWS * VECTORS];
        EACH_ROW a[r] = row_of(p, row + r, 1);
        EACH_ROW EACH_VECTOR sums[r][v] = (VecInt) - (VecBits)lifts[v];
        for (int64_t k = 0; 4 * k < p->depth; k++)
            EACH_ROW {
                VecInt quad = (VecInt)((VecBits)ints_splat(a[r] + 4 * k) ^ LIFT);
                EACH_VECTOR {
                    sums[r][v] = vec_dot(sums[r][v], quad, panel[k * VECTORS + v]);
                    VEC_PIN(sums[r][v]);
                }
            }
        EACH_ROW EACH_VECTOR tile[r * VECTORS + v] = (VecBits)sums[r][v];
        i32_add(p, row, tile);
    }
}
#endif

const PlainProductKernels ISA_NAME(plain_product_kernels) = {
    .panel_bytes = VECTORS * sizeof(Vec),
    .f64 = {f64_multiply, f64_dot},
    .i32 = {i32_multiply, i32_dot},
    .i64 = {i64_multiply, i64_dot},
#ifdef HAS_VEC_DOT
    .make_quads = make_quads,
    .multiply_bytes = multiply_bytes,
#endif
};
