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
 * bits. Every way gives the exact sums. */
#include "backends/cpu/int8_product.h"

#include "backends/cpu/kernels/int8_group.h"
#include "base/memory.h"

typedef __m256i Bits;

/* How a tile holds x, the activations less their zero point. vpmaddubsw takes one unsigned and one
 * signed operand. */
typedef enum Form {
    /* x >= 0, as after a ReLU. Only the weights of one sign then count towards |w|. */
    UNSIGNED,
    /* x fits a signed byte, and the weights are raised by 128. That adds 128 x to a lane, so the
     * lane starts from minus the run's total of that, and wraps around on its way. A pair saturates
     * and does not wrap, so no pair of x may sum to more than 128. */
    SIGNED,
    WIDENED,
} Form;

typedef struct Method {
    Form form;
    int run;  /* one of 16 is two of 8, each held to half of the bound */
    int cost; /* tenths of a cycle, for one chunk times one panel */
    /* Neighbouring rows are often alike. Then x is each one's difference from a typical row, the
     * centre, whose own sums are found once and added to all. */
    bool centred;
} Method;

/* Two ladders, each from its fastest method down. */
enum { ONE_SIDED = 0, TWO_SIDED = 5 };
static const Method methods[] = {
    {UNSIGNED, 16, 112, false}, {UNSIGNED, 8, 119, false}, {UNSIGNED, 4, 133, false},
    {UNSIGNED, 2, 160, false},  {WIDENED, 1, 245, false},  {SIGNED, 16, 122, false},
    {SIGNED, 8, 132, false},    {SIGNED, 4, 153, false},   {SIGNED, 4, 153, true},
    {SIGNED, 2, 195, false},    {WIDENED, 1, 245, false},
};

enum {
    STRAY_COST = 28,         /* in the same unit: to multiply one by a panel */
    STRAY_SEARCH_COST = 400, /* and to find it */
    CENTRE_COST = 400,       /* to multiply a chunk of the centre by a panel */
    MOST_STRAYS = 3,         /* for each chunk, on average */
    TILES_PER_CLIMB = 8,     /* how often the encoder returns to the top of its ladder */
    CHUNK = 32,              /* the activations in one vector: 8 quads */
    RUNS = 3,                /* of 2, 4 and 8 quads */
};

typedef struct Stray {
    int32_t position;
    int16_t row, value;
} Stray;

/* After this header come the rows, and then the strays. A row is a plane of bytes; SIGNED
 * adds a plane with each quad's starting lanes; WIDENED is two planes long. */
typedef struct EncodedTile {
    _Alignas(64) Method method;
    int64_t rows, plane, row_bytes;
    int64_t stray_count;
    uint8_t *centre; /* at the tile's end: a plane as read_chunk gives it, then a SIGNED row */
} EncodedTile;

static int64_t chunks_of(const Int8Weights *weights) {
    return (weights->quads * 4 + CHUNK - 1) / CHUNK;
}

INLINE Bits load(const void *from) {
    return _mm256_loadu_si256(from);
}

#define EACH_ROW(rows) UNROLL for (int64_t r = 0; r < (rows); r++)
#define EACH_HALF UNROLL for (int64_t h = 0; h < 2; h++)

/* ---- The weights' facts: the lowest `energy` that is safe, as [form][RUNS][chunks] vectors ----
 */

static size_t facts_bytes(const Int8Weights *weights) {
    return (size_t)(2 * RUNS * chunks_of(weights)) * sizeof(Bits);
}

static int64_t limits_index(const Int8Weights *weights, Form form, int run) {
    return ((int)form * RUNS + __builtin_ctz((unsigned)run) - 1) * chunks_of(weights);
}

/* Minus the sum of the squares of each pair of sizes, which are at most 128. */
INLINE Bits minus_squares(Bits sizes) {
    return _mm256_maddubs_epi16(sizes, _mm256_sub_epi8((Bits){0}, sizes));
}

/* The squared norms of a chunk's runs are a binary tree: 4 runs of two quads, 2 of four and 1 of
 * eight. Each is kept as a quarter, rounded up, and at most 1 short where that saturates. */
enum { TREE = 7 };
typedef struct Norms {
    Bits runs[TREE];
} Norms;

INLINE Norms norms_of(const Bits *sizes) {
    Norms n;
    UNROLL for (int i = 0; i < 4; i++) {
        Bits quarters[2];
        EACH_HALF quarters[h] = _mm256_srli_epi16(
            _mm256_sub_epi16(_mm256_set1_epi16(3), minus_squares(sizes[2 * i + h])), 2);
        n.runs[i] = _mm256_add_epi16(quarters[0], quarters[1]);
    }
    UNROLL for (int i = 4; i < TREE; i++) n.runs[i] =
        _mm256_adds_epu16(n.runs[2 * i - 8], n.runs[2 * i - 7]);
    return n;
}

/* For one of the two lanes that each column has. */
static int16_t limit_for(Bits norms, int lane) {
    VecInt own = (VecInt)norms >> 16 * lane & 0xffff;
    int32_t quarter = 0;
    UNROLL for (int i = 0; i < LANES; i++) quarter = own[i] > quarter ? own[i] : quarter;
    int32_t limit = INT16_MAX * INT16_MAX / (16 * (quarter + 1));
    return (int16_t) - (limit < INT16_MAX ? limit : INT16_MAX);
}

static void survey_chunk(const Int8Weights *weights, int64_t chunk, Norms largest[2]) {
    int64_t quads = weights->quads;
    for (int64_t half = 0; half < 2 * weights->panels; half++) {
        const int8_t *from =
            weights->data + (half / 2 * quads + chunk * 8) * INT8_QUAD_BYTES + half % 2 * CHUNK;
        Bits positive[8], negative[8];
        UNROLL for (int64_t q = 0; q < 8; q++) {
            Bits w = chunk * 8 + q < quads ? load(from + q * INT8_QUAD_BYTES) : (Bits){0};
            positive[q] = _mm256_max_epi8(w, (Bits){0});
            negative[q] = _mm256_sub_epi8(positive[q], w);
        }
        Norms above = norms_of(positive), below = norms_of(negative);
        UNROLL for (int i = 0; i < TREE; i++) {
            Bits *one = &largest[UNSIGNED].runs[i], *both = &largest[SIGNED].runs[i];
            *one = _mm256_max_epu16(*one, _mm256_max_epu16(above.runs[i], below.runs[i]));
            *both = _mm256_max_epu16(*both, _mm256_adds_epu16(above.runs[i], below.runs[i]));
        }
    }
}

static void survey(const Int8Weights *weights, void *facts) {
    int16_t(*limits)[8][2] = facts;
    for (int64_t chunk = 0; chunk < chunks_of(weights); chunk++) {
        Norms largest[2] = {0};
        survey_chunk(weights, chunk, largest);
        for (Form form = UNSIGNED; form <= SIGNED; form++) {
            const Bits *norms = largest[form].runs;
            for (int run = 2; run <= 8; run *= 2)
                for (int first = 0; first < 8; first += run, norms++) {
                    int16_t lanes[2] = {limit_for(*norms, 0), limit_for(*norms, 1)};
                    for (int q = first; q < first + run; q++)
                        memcpy(limits[limits_index(weights, form, run) + chunk][q], lanes,
                               sizeof lanes);
                }
        }
    }
}

/* ---- Encoding ---- */

static size_t centre_bytes(const Int8Weights *weights) {
    return align_up(3 * (size_t)chunks_of(weights) * CHUNK, 64);
}

/* The strays may pass their budget by one chunk, and are followed by the list of suspects. */
static size_t tile_bytes(const Int8Weights *weights, int64_t rows) {
    size_t chunks = (size_t)(chunks_of(weights) * rows);
    size_t strays = MOST_STRAYS * chunks + CHUNK + chunks + 1;
    return align_up(sizeof(EncodedTile) + 2 * chunks * CHUNK + strays * sizeof(Stray), 64) +
           centre_bytes(weights);
}

/* Reads one row after another, as unsigned bytes. */
typedef struct Reader {
    Int8Rows rows;
    int64_t chunks;
    Bits flip, in_last; /* the second marks the bytes of the last chunk that count */
    const uint8_t *row;
    Bits zero_point;
} Reader;

INLINE Reader reader_of(const Int8Rows *rows) {
    const Bits positions = _mm256_setr_epi64x(0x0706050403020100, 0x0f0e0d0c0b0a0908,
                                              0x1716151413121110, 0x1f1e1d1c1b1a1918);
    int64_t chunks = (rows->depth + CHUNK - 1) / CHUNK;
    Bits rest = _mm256_set1_epi8((char)(rows->depth - (chunks - 1) * CHUNK));
    return (Reader){
        *rows, chunks, _mm256_set1_epi8((char)rows->flip), _mm256_cmpgt_epi8(rest, positions),
        NULL,  {0}};
}

INLINE void seek_row(Reader *in, int64_t r) {
    in->row = (const uint8_t *)in->rows.first + r * in->rows.stride;
    in->zero_point = _mm256_set1_epi8((char)in->rows.zero_points[r * in->rows.step]) ^ in->flip;
}

INLINE Bits read_chunk(const Reader *in, int64_t chunk) {
    Bits raw = load(in->row + chunk * CHUNK) ^ in->flip;
    return chunk + 1 < in->chunks ? raw : _mm256_blendv_epi8(in->zero_point, raw, in->in_last);
}

/* Gives each lane the total over its run, which saturates or wraps. */
INLINE Bits total(Bits lanes, const int run, const bool saturate) {
    UNROLL for (int quads = 1; quads < run; quads *= 2) {
        Bits others = quads == 1   ? _mm256_shuffle_epi32(lanes, 0xb1)
                      : quads == 2 ? _mm256_shuffle_epi32(lanes, 0x4e)
                                   : _mm256_permute2x128_si256(lanes, lanes, 1);
        lanes = saturate ? _mm256_adds_epi16(lanes, others) : _mm256_add_epi16(lanes, others);
    }
    return lanes;
}

/* In each lane, at most minus a quarter of the squared norm of its run, or -32768. */
INLINE Bits energy(Bits sizes, const int run) {
    return total(minus_squares(_mm256_avg_epu8(sizes, (Bits){0})), run, true);
}

INLINE Bits sizes_of(Bits raw, Bits zero_point) {
    return _mm256_subs_epu8(raw, zero_point) | _mm256_subs_epu8(zero_point, raw);
}

/* Stores a chunk. Returns bytes that are 0 wherever it is safe to multiply. */
INLINE Bits put_chunk(uint8_t *to, int64_t plane, Bits raw, Bits zero_point, Bits limit,
                      const Form form, const int run) {
    if (form == UNSIGNED) {
        Bits x = _mm256_subs_epu8(raw, zero_point);
        *(Bits *)to = x;
        return _mm256_cmpgt_epi16(limit, energy(x, run)) | _mm256_subs_epu8(zero_point, raw);
    }
    const Bits top_bit = _mm256_set1_epi8(-128);
    Bits x = _mm256_sub_epi8(raw, zero_point), sizes = sizes_of(raw, zero_point);
    Bits excess = _mm256_maddubs_epi16(top_bit, x);
    *(Bits *)to = x;
    *(Bits *)(to + plane) = _mm256_sub_epi16((Bits){0}, total(excess, run, false));
    return _mm256_cmpgt_epi16(limit, energy(sizes, run)) | (sizes & top_bit) |
           _mm256_cmpgt_epi16(_mm256_abs_epi16(excess), _mm256_set1_epi16(128 * 128));
}

/* Every byte is the largest of x's. */
INLINE Bits largest_byte(Bits x) {
    __m128i inverse = ~_mm_max_epu8(_mm256_castsi256_si128(x), _mm256_extracti128_si256(x, 1));
    return ~_mm256_broadcastb_epi8(
        _mm_minpos_epu16(_mm_min_epu8(inverse, _mm_srli_epi16(inverse, 8))));
}

/* What a chunk's x are measured from. */
INLINE Bits origin_of(const Reader *in, const uint8_t *centre, int64_t chunk) {
    return centre ? load(centre + chunk * CHUNK) : in->zero_point;
}

/* Half of the bound is a quarter of the energy, rounded towards 0. */
INLINE Bits limit_of(Bits limit, bool halved) {
    return halved ? _mm256_srai_epi16(_mm256_add_epi16(limit, _mm256_set1_epi16(3)), 2) : limit;
}

/* False if there are more than `budget` strays. */
INLINE bool encode_bytes(const Int8Weights *weights, const Int8Rows *rows, EncodedTile *tile,
                         int64_t budget, const Form form, const int run) {
    Reader in = reader_of(rows);
    const Bits *limits = (const Bits *)weights->facts + limits_index(weights, form, run);
    const uint8_t *centre = form == SIGNED ? tile->centre : NULL;
    const bool halved = run == 8 && tile->method.run == 16;
    const int64_t plane = tile->plane, row_bytes = tile->row_bytes;
    uint8_t *values = (uint8_t *)(tile + 1);
    Stray *strays = (Stray *)(values + in.rows.count * row_bytes);

    /* Which chunks have strays is past predicting, so they are listed with no branch. */
    uint32_t *suspects = (uint32_t *)(strays + budget + CHUNK);
    int64_t listed = 0;
    for (int64_t r = 0; r < in.rows.count; r++) {
        seek_row(&in, r);
        for (int64_t chunk = 0; chunk < in.chunks; chunk++) {
            Bits trouble = put_chunk(values + r * row_bytes + chunk * CHUNK, plane,
                                     read_chunk(&in, chunk), origin_of(&in, centre, chunk),
                                     limit_of(limits[chunk], halved), form, run);
            suspects[listed] = (uint32_t)(chunk << 8 | r);
            listed += !_mm256_testz_si256(trouble, trouble);
        }
        if (listed > budget)
            return false;
    }

    int64_t found = 0;
    for (int64_t i = 0; i < listed && found <= budget; i++) {
        int64_t chunk = suspects[i] >> 8, r = suspects[i] & 0xff;
        seek_row(&in, r);
        Bits raw = read_chunk(&in, chunk), origin = origin_of(&in, centre, chunk);
        uint32_t taken = 0;
        for (;;) {
            Bits trouble = put_chunk(values + r * row_bytes + chunk * CHUNK, plane, raw, origin,
                                     limit_of(limits[chunk], halved), form, run);
            if (_mm256_testz_si256(trouble, trouble))
                break;
            Bits sizes = sizes_of(raw, origin) & ~_mm256_cmpeq_epi8(trouble, (Bits){0});
            Bits largest = _mm256_cmpeq_epi8(sizes, largest_byte(sizes));
            taken |= (uint32_t)_mm256_movemask_epi8(largest);
            raw = _mm256_blendv_epi8(raw, origin, largest);
        }
        for (; taken; taken &= taken - 1) {
            int32_t k = (int32_t)chunk * CHUNK + __builtin_ctz(taken);
            int value =
                (in.row[k] ^ in.rows.flip) - (centre ? centre[k] : (uint8_t)in.zero_point[0]);
            strays[found++] = (Stray){k, (int16_t)r, (int16_t)value};
        }
    }
    tile->stray_count = found;
    return found <= budget;
}

INLINE bool encode_form(const Int8Weights *weights, const Int8Rows *rows, EncodedTile *tile,
                        int64_t budget, const Form form) {
    return tile->method.run >= 8   ? encode_bytes(weights, rows, tile, budget, form, 8)
           : tile->method.run == 4 ? encode_bytes(weights, rows, tile, budget, form, 4)
                                   : encode_bytes(weights, rows, tile, budget, form, 2);
}

/* Each quad is stored in the order 0, 2, 1, 3, to meet the weights' even and odd bytes. */
static void encode_widened(const Int8Rows *rows, EncodedTile *tile) {
    Bits *to = (Bits *)(tile + 1);
    Reader in = reader_of(rows);
    const Bits order =
        _mm256_broadcastsi128_si256(_mm_set_epi64x(0x0f0d0e0c0b090a08, 0x0705060403010200));
    for (int64_t r = 0; r < in.rows.count; r++) {
        seek_row(&in, r);
        Bits zero_point = _mm256_srli_epi16(in.zero_point, 8);
        for (int64_t chunk = 0; chunk < in.chunks; chunk++, to += 2) {
            Bits x = _mm256_shuffle_epi8(read_chunk(&in, chunk), order);
            __m128i halves[2] = {_mm256_castsi256_si128(x), _mm256_extracti128_si256(x, 1)};
            EACH_HALF to[h] = _mm256_sub_epi16(_mm256_cvtepu8_epi16(halves[h]), zero_point);
        }
    }
}

/* About the mean of eight rows, which all have one zero point. It lies a multiple of 16 from that,
 * and is multiplied as those multiples: they are so small that any run of 8 is safe. */
static void encode_centre(const Int8Rows *rows, uint8_t *centre) {
    enum { SAMPLES = 8 };
    Reader in = reader_of(rows);
    seek_row(&in, 0);
    const Bits nibble = _mm256_set1_epi8(15), offset = in.zero_point & nibble;
    const int64_t plane = in.chunks * CHUNK;
    for (int64_t chunk = 0; chunk < in.chunks; chunk++) {
        Bits means[SAMPLES];
        UNROLL for (int i = 0; i < SAMPLES; i++) {
            in.row = (const uint8_t *)rows->first +
                     (2 * i + 1) * rows->count / (2 * SAMPLES) * rows->stride;
            means[i] = read_chunk(&in, chunk);
        }
        UNROLL for (int step = SAMPLES / 2; step; step /= 2) {
            UNROLL for (int i = 0; i < step; i++) means[i] =
                _mm256_avg_epu8(means[i], means[i + step]);
        }
        Bits high = _mm256_subs_epu8(_mm256_adds_epu8(means[0], _mm256_set1_epi8(8)), offset);
        ((Bits *)centre)[chunk] = (high & ~nibble) | offset;
        put_chunk(centre + plane + chunk * CHUNK, plane, _mm256_srli_epi16(high, 4) & nibble,
                  _mm256_srli_epi16(in.zero_point, 4) & nibble, (Bits){0}, SIGNED, 8);
    }
}

static bool is_two_sided(const Int8Rows *rows) {
    Reader in = reader_of(rows);
    for (int64_t r = 0; r < in.rows.count; r++) {
        seek_row(&in, r);
        Bits below = {0};
        for (int64_t chunk = 0; chunk < in.chunks && in.zero_point[0]; chunk++)
            below |= _mm256_subs_epu8(in.zero_point, read_chunk(&in, chunk));
        if (!_mm256_testz_si256(below, below))
            return true;
    }
    return false;
}

static int cost_of(const Method *m, const Int8Rows *rows) {
    if ((m->centred && rows->step) || (m->run > 8 && rows->depth <= CHUNK))
        return INT16_MAX;
    return m->cost + (m->centred ? CENTRE_COST / (int)rows->count : 0);
}

/* How much less than any that follows it a method costs. */
static int saving_of(const Method *m, const Int8Rows *rows) {
    int next = INT16_MAX;
    for (const Method *later = m; later->form != WIDENED;) {
        int cost = cost_of(++later, rows);
        next = cost < next ? cost : next;
    }
    return next - cost_of(m, rows);
}

static void encode(Int8Encoder *e, const Int8Rows *rows, void *memory) {
    EncodedTile *tile = memory;
    if (e->tiles++ % TILES_PER_CLIMB == 0)
        e->method = is_two_sided(rows) ? TWO_SIDED : ONE_SIDED;
    int64_t plane = chunks_of(e->weights) * CHUNK, chunks = rows->count * chunks_of(e->weights);
    for (;; e->method++) {
        const Method *m = &methods[e->method];
        *tile =
            (EncodedTile){*m, rows->count, plane, m->form == UNSIGNED ? plane : 2 * plane, 0, NULL};
        if (m->form == WIDENED) {
            encode_widened(rows, tile);
            return;
        }
        int saving = saving_of(m, rows);
        if (saving < 0)
            continue;
        if (m->centred) {
            tile->centre =
                (uint8_t *)tile + tile_bytes(e->weights, rows->count) - centre_bytes(e->weights);
            encode_centre(rows, tile->centre);
        }
        /* As many strays as cost what the method saves. */
        int64_t budget = saving * chunks * e->panels / (STRAY_COST * e->panels + STRAY_SEARCH_COST);
        budget = budget < MOST_STRAYS * chunks ? budget : MOST_STRAYS * chunks;
        if (m->form == UNSIGNED ? encode_form(e->weights, rows, tile, budget, UNSIGNED)
                                : encode_form(e->weights, rows, tile, budget, SIGNED))
            return;
    }
}

/* ---- Multiplying: 12 registers accumulate, 2 hold weights, and 2 are for the work ---- */

/* A constant that is loaded where it is used, since no register is free to hold it. */
INLINE Bits reloaded(const volatile int32_t *quad) {
    Bits x;
    __asm__ volatile("vbroadcastss %1, %0" : "=x"(x) : "m"(*quad));
    return x;
}
static const volatile int32_t word_ones = 0x00010001, top_bits = (int32_t)0x80808080;

enum { STRIDE = INT8_SUMS_STRIDE / LANES };
typedef Bits Lanes[INT8_ROWS][2];

/* Where a quad of each of a tile's rows is. Two pointers and a stride address all six. */
typedef struct Quads {
    const uint8_t *first, *fourth;
    int64_t row_bytes;
} Quads;

INLINE Quads quads_from(const uint8_t *x, int64_t row_bytes) {
    Quads q = {x, x + 3 * row_bytes, row_bytes};
    __asm__("" : "+r"(q.first), "+r"(q.fourth)); /* or the compiler keeps a pointer to each row */
    return q;
}

INLINE Bits quad_of(Quads q, const int64_t row, int64_t offset) {
    return (Bits)ints_splat((row < 3 ? q.first : q.fourth) + row % 3 * q.row_bytes + offset);
}

/* Adds the products of quad `k` to the lanes, or starts them with those. */
INLINE void multiply_quad(Lanes lanes, Quads x, const int8_t *panel, int64_t k, const int rows,
                          const Form form, const bool start) {
    __builtin_prefetch(panel + k * INT8_QUAD_BYTES + INT8_PREFETCH_BYTES);
    Bits w[2], raise = form == SIGNED ? reloaded(&top_bits) : (Bits){0};
    EACH_HALF {
        w[h] = load(panel + k * INT8_QUAD_BYTES + h * CHUNK) ^ raise;
        PIN(w[h]);
    }
    EACH_ROW(rows) {
        Bits quad = quad_of(x, r, 4 * k), pairs[2];
        EACH_HALF {
            pairs[h] = form == SIGNED ? _mm256_maddubs_epi16(w[h], quad)
                                      : _mm256_maddubs_epi16(quad, w[h]);
            PIN(pairs[h]);
        }
        EACH_HALF {
            lanes[r][h] = start ? pairs[h] : _mm256_add_epi16(lanes[r][h], pairs[h]);
            PIN(lanes[r][h]);
        }
    }
}

/* The 32-bit sums live in memory. They start from the centre's, unless that is NULL. */
INLINE void widen_lanes(Lanes lanes, bool first, const VecInt *centre, VecInt *sums,
                        const int rows) {
    Bits ones = reloaded(&word_ones);
#define WIDE(r, h) (VecInt) _mm256_madd_epi16(lanes[r][h], ones)
    if (!first) {
        EACH_ROW(rows) EACH_HALF sums[r * STRIDE + h] += WIDE(r, h);
    } else if (centre) {
        EACH_ROW(rows) EACH_HALF sums[r * STRIDE + h] = centre[h] + WIDE(r, h);
    } else {
        EACH_ROW(rows) EACH_HALF sums[r * STRIDE + h] = WIDE(r, h);
    }
}

/* A run goes `step` quads at a time, which divides both it and the depth. */
INLINE void multiply_bytes(const EncodedTile *tile, const uint8_t *x, const int8_t *panel,
                           int64_t quads, const VecInt *centre, VecInt *sums, const int rows,
                           const Form form, const int step) {
    const int64_t row_bytes = tile->row_bytes, plane = tile->plane, run = tile->method.run;
    const uint8_t *const last = x + 4 * quads;
    for (bool first = true; x < last; first = false) {
        const uint8_t *end = last - x < 4 * run ? last : x + 4 * run;
        Lanes lanes;
        if (form == SIGNED) {
            Quads starts = quads_from(x + plane, row_bytes);
            EACH_ROW(rows) lanes[r][0] = quad_of(starts, r, 0);
            if (end - x > CHUNK)
                EACH_ROW(rows)
                lanes[r][0] = _mm256_add_epi16(lanes[r][0], quad_of(starts, r, CHUNK));
            EACH_ROW(rows) lanes[r][1] = lanes[r][0];
        } else {
            Quads q = quads_from(x, row_bytes);
            UNROLL for (int k = 0; k < step; k++)
                multiply_quad(lanes, q, panel, k, rows, form, k == 0);
            x += 4 * step, panel += step * INT8_QUAD_BYTES;
        }
        for (; x < end; x += 4 * step, panel += step * INT8_QUAD_BYTES) {
            __asm__("" : "+r"(x), "+r"(panel)); /* or each run works out its own end anew */
            Quads q = quads_from(x, row_bytes);
            UNROLL for (int k = 0; k < step; k++)
                multiply_quad(lanes, q, panel, k, rows, form, false);
        }
        widen_lanes(lanes, first, centre, sums, rows);
    }
}

INLINE void multiply_widened(const EncodedTile *tile, const uint8_t *x, const int8_t *panel,
                             int64_t quads, VecInt *sums, const int rows) {
    const int64_t row_bytes = tile->row_bytes;
    Lanes lanes;
    EACH_ROW(rows) EACH_HALF lanes[r][h] = (Bits){0};
    for (const uint8_t *end = x + 8 * quads; x < end; x += 8, panel += INT8_QUAD_BYTES) {
        __builtin_prefetch(panel + INT8_PREFETCH_BYTES);
        Quads q = quads_from(x, row_bytes);
        UNROLL for (int64_t odd = 0; odd < 2; odd++) {
            Bits w[2];
            EACH_HALF {
                w[h] = load(panel + h * CHUNK);
                w[h] = _mm256_srai_epi16(odd ? w[h] : _mm256_slli_epi16(w[h], 8), 8);
                PIN(w[h]);
            }
            EACH_ROW(rows) {
                Bits pair = quad_of(q, r, 4 * odd), products[2];
                EACH_HALF {
                    products[h] = _mm256_madd_epi16(pair, w[h]);
                    PIN(products[h]);
                }
                EACH_HALF {
                    lanes[r][h] = _mm256_add_epi32(lanes[r][h], products[h]);
                    PIN(lanes[r][h]);
                }
            }
            __asm__ volatile("" ::: "memory"); /* the second pass loads the weights again */
        }
    }
    EACH_ROW(rows) EACH_HALF sums[r * STRIDE + h] = (VecInt)lanes[r][h];
}

static void add_strays(const EncodedTile *tile, const int8_t *panels, int64_t quads, int64_t count,
                       VecInt *sums) {
    const Stray *stray =
        (const Stray *)((const uint8_t *)(tile + 1) + tile->rows * tile->row_bytes);
    for (const Stray *end = stray + tile->stray_count; stray < end; stray++) {
        uint32_t position = (uint32_t)stray->position;
        Bits pick = _mm256_set1_epi32(1 << position % 4 * 8);
        Bits value = _mm256_set1_epi16(stray->value);
        const int8_t *w = panels + position / 4 * INT8_QUAD_BYTES;
        VecInt *to = sums + STRIDE * stray->row;
        for (int64_t p = 0; p < count; p++, w += quads * INT8_QUAD_BYTES, to += 2)
            EACH_HALF to[h] +=
                (VecInt)_mm256_madd_epi16(_mm256_maddubs_epi16(pick, load(w + h * CHUNK)), value);
    }
}

/* `rows` rows from row `first` on, times `count` panels. */
INLINE void multiply_rows(const EncodedTile *tile, int64_t first, const int8_t *panel,
                          int64_t quads, int64_t count, const VecInt *centre, VecInt *sums,
                          const int rows) {
    const uint8_t *x = (const uint8_t *)(tile + 1) + first * tile->row_bytes;
    const Form form = tile->method.form;
    const bool paired = rows == INT8_ROWS && quads % 2 == 0;
    sums += first * STRIDE;
#define EACH_PANEL for (int64_t p = 0; p < count; p++, panel += quads * INT8_QUAD_BYTES, sums += 2)
    if (form == WIDENED)
        EACH_PANEL multiply_widened(tile, x, panel, quads, sums, rows);
    else if (tile->centre && paired)
        EACH_PANEL multiply_bytes(tile, x, panel, quads, centre + 2 * p, sums, rows, SIGNED, 2);
    else if (form == SIGNED && paired)
        EACH_PANEL multiply_bytes(tile, x, panel, quads, NULL, sums, rows, SIGNED, 2);
    else if (form == SIGNED)
        EACH_PANEL multiply_bytes(tile, x, panel, quads, tile->centre ? centre + 2 * p : NULL, sums,
                                  rows, SIGNED, 1);
    else if (paired)
        EACH_PANEL multiply_bytes(tile, x, panel, quads, NULL, sums, rows, UNSIGNED, 2);
    else
        EACH_PANEL multiply_bytes(tile, x, panel, quads, NULL, sums, rows, UNSIGNED, 1);
}

static void multiply_centre(const EncodedTile *tile, const int8_t *panel, int64_t quads,
                            int64_t count, VecInt *sums) {
    const EncodedTile row = {.method.run = 8, .plane = tile->plane};
    const uint8_t *x = tile->centre + tile->plane;
    for (int64_t p = 0; p < count; p++, panel += quads * INT8_QUAD_BYTES, sums += 2) {
        if (quads % 2)
            multiply_bytes(&row, x, panel, quads, NULL, sums, 1, SIGNED, 1);
        else
            multiply_bytes(&row, x, panel, quads, NULL, sums, 1, SIGNED, 2);
        EACH_HALF sums[h] *= 16;
    }
}

static void multiply(const void *memory, const Int8Weights *weights, int64_t first, int64_t count,
                     int32_t *sums) {
    const EncodedTile *tile = memory;
    const int64_t quads = weights->quads, rest = tile->rows % INT8_ROWS, whole = tile->rows - rest;
    const int8_t *panels = weights->data + first * quads * INT8_QUAD_BYTES;
    VecInt centre[INT8_SPAN / LANES];
    if (tile->centre)
        multiply_centre(tile, panels, quads, count, centre);
    for (int64_t row = 0; row < whole; row += INT8_ROWS)
        multiply_rows(tile, row, panels, quads, count, centre, (VecInt *)sums, INT8_ROWS);
    UNROLL for (int rows = 1; rows < INT8_ROWS; rows++) {
        if (rest == rows)
            multiply_rows(tile, whole, panels, quads, count, centre, (VecInt *)sums, rows);
    }
    add_strays(tile, panels, quads, count, (VecInt *)sums);
}

const Int8ProductKernels ISA_NAME(int8_product_kernels) = {facts_bytes, survey,   tile_bytes,
                                                           encode,      multiply, INT8_ROWS};
