/* Surveys the weights and encodes the activations of int8_tile.h. */
#include "backends/cpu/kernels/avx2/int8_tile.h"

/* Two ladders, each from its fastest method down. */
enum { ONE_SIDED = 0, TWO_SIDED = 6 };
static const ByteMethod methods[] = {
    {UNSIGNED, 16, 112, false}, {UNSIGNED, 8, 119, false}, {UNSIGNED, 4, 133, false},
    {UNSIGNED, 2, 160, false},  {UNSIGNED, 1, 175, false}, {WIDENED, 1, 245, false},
    {SIGNED, 16, 122, false},   {SIGNED, 8, 132, false},   {SIGNED, 4, 153, false},
    {SIGNED, 4, 153, true},     {SIGNED, 1, 180, false},   {WIDENED, 1, 245, false},
};

enum {
    STRAY_COST = 28,         /* in the same unit: to multiply one by a panel */
    STRAY_SEARCH_COST = 400, /* and to find it */
    CENTRE_COST = 400,       /* to multiply a chunk of the centre by a panel */
    MOST_STRAYS = 3,         /* for each chunk, on average */
    TILES_PER_CLIMB = 8,     /* how often the encoder returns to the top of its ladder */
    RUNS = 3,                /* of 2, 4 and 8 quads */
};

static int64_t chunks_of(const Int8Weights *weights) {
    return (weights->quads * 4 + CHUNK - 1) / CHUNK;
}

/* ---- The facts: the lowest `energy` that is safe, as [form][RUNS][chunks] vectors ---- */

static size_t facts_bytes(const Int8Weights *weights) {
    return (size_t)(2 * RUNS * chunks_of(weights)) * sizeof(Bits);
}

static int64_t limits_index(const Int8Weights *weights, ByteForm form, int run) {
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
        for (ByteForm form = UNSIGNED; form <= SIGNED; form++) {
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
                      const ByteForm form, const int run) {
    if (form == UNSIGNED) {
        Bits x = _mm256_subs_epu8(raw, zero_point);
        *(Bits *)to = x;
        Bits large = run == 1 ? _mm256_cmpgt_epi16(_mm256_maddubs_epi16(x, _mm256_set1_epi8(1)),
                                                   _mm256_set1_epi16(256))
                              : _mm256_cmpgt_epi16(limit, energy(x, run));
        return large | _mm256_subs_epu8(zero_point, raw);
    }
    const Bits top_bit = _mm256_set1_epi8(-128);
    Bits x = _mm256_sub_epi8(raw, zero_point), sizes = sizes_of(raw, zero_point);
    Bits excess = _mm256_maddubs_epi16(top_bit, x);
    *(Bits *)to = x;
    *(Bits *)(to + plane) = _mm256_sub_epi16((Bits){0}, total(excess, run, false));
    return (run == 1 ? (Bits){0} : _mm256_cmpgt_epi16(limit, energy(sizes, run))) |
           (sizes & top_bit) |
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

/* Replaces the start of each SIGNED row's second plane with the total of that plane. */
static void total_the_starts(uint8_t *values, const EncodedTile *tile) {
    for (int64_t r = 0; r < tile->rows; r++) {
        uint8_t *starts = values + r * tile->row_bytes + tile->plane;
        VecBits sums = {0};
        for (int64_t k = 0; k < tile->plane; k += CHUNK)
            sums += (VecBits)_mm256_madd_epi16(load(starts + k), _mm256_set1_epi16(1));
        uint32_t sum = 0;
        UNROLL for (int i = 0; i < LANES; i++) sum += sums[i];
        memcpy(starts, &sum, sizeof sum);
    }
}

/* False if there are more than `budget` strays. */
INLINE bool encode_bytes(const Int8Weights *weights, const Int8Rows *rows, EncodedTile *tile,
                         int64_t budget, const ByteForm form, const int run) {
    Reader in = reader_of(rows);
    const Bits *limits =
        (const Bits *)weights->facts + limits_index(weights, form, run == 1 ? 2 : run);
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
        /* Zeros meet any limit, even one from a damaged file, so the loop ends. */
        const Bits limit = _mm256_min_epi16(limit_of(limits[chunk], halved), (Bits){0});
        uint32_t taken = 0;
        for (;;) {
            Bits trouble = put_chunk(values + r * row_bytes + chunk * CHUNK, plane, raw, origin,
                                     limit, form, run);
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
    if (form == SIGNED && run == 1 && found <= budget)
        total_the_starts(values, tile);
    return found <= budget;
}

INLINE bool encode_form(const Int8Weights *weights, const Int8Rows *rows, EncodedTile *tile,
                        int64_t budget, const ByteForm form) {
    return tile->method.run >= 8   ? encode_bytes(weights, rows, tile, budget, form, 8)
           : tile->method.run == 4 ? encode_bytes(weights, rows, tile, budget, form, 4)
           : form == UNSIGNED && tile->method.run == 2
               ? encode_bytes(weights, rows, tile, budget, form, 2)
               : encode_bytes(weights, rows, tile, budget, form, 1);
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

static int cost_of(const ByteMethod *m, const Int8Rows *rows) {
    if ((m->centred && rows->step) || (m->run > 8 && rows->depth <= CHUNK))
        return INT16_MAX;
    return m->cost + (m->centred ? CENTRE_COST / (int)rows->count : 0);
}

/* How much less than any that follows it a method costs. */
static int saving_of(const ByteMethod *m, const Int8Rows *rows) {
    int next = INT16_MAX;
    for (const ByteMethod *later = m; later->form != WIDENED;) {
        int cost = cost_of(++later, rows);
        next = cost < next ? cost : next;
    }
    return next - cost_of(m, rows);
}

static void encode(Int8Encoder *e, const Int8Rows *rows, void *memory) {
    assert(int8_rows_fit(rows, e->weights) && is_aligned(memory));
    EncodedTile *tile = memory;
    if (e->tiles++ % TILES_PER_CLIMB == 0)
        e->method = is_two_sided(rows) ? TWO_SIDED : ONE_SIDED;
    int64_t plane = chunks_of(e->weights) * CHUNK, chunks = rows->count * chunks_of(e->weights);
    for (;; e->method++) {
        const ByteMethod *m = &methods[e->method];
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

const Int8ProductKernels ISA_NAME(int8_product_kernels) = {
    DERIVED_NORM_LIMITS, facts_bytes, survey, tile_bytes, encode, int8_multiply_avx2, INT8_ROWS};
