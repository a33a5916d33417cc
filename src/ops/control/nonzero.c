/* The positions of the elements that are not zero. The runtime runs this kernel for every backend,
 * so it is written for speed. */
#include "ops/kernel.h"

enum { WORD_BITS = 64 };

static Status nonzero_infer(const Node *node, Value *out) {
    set_type(out, RUSH_I64, (int64_t[]){UNKNOWN, node->inputs[0]->rank}, 2);
    return check_dtype(node->inputs[0], REALS);
}

/* Bit i is set if byte i of the eight is not zero. */
static uint64_t flags_of_bytes(const uint8_t *bytes) {
    const uint64_t low_bits = 0x7f7f7f7f7f7f7f7f;
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    uint64_t top_bits = (((word & low_bits) + low_bits) | word) & ~low_bits;
    return (top_bits >> 7) * 0x0102040810204080 >> 56;
}

static uint64_t flags_of_elements(const Tensor *x, int64_t first, int64_t count) {
    uint64_t flags = 0;
    int64_t i = 0;
    if (x->dtype == RUSH_BOOL)
        for (; i + 8 <= count; i += 8)
            flags |= flags_of_bytes((const uint8_t *)x->data + first + i) << i;
    for (; i < count; i++)
        flags |= (uint64_t)(get_real(x, first + i) != 0) << i;
    return flags;
}

/* Only the first element that is found in a row pays for the divisions. */
static void write_positions(int64_t *to, const Tensor *x, const uint64_t *flags, int64_t words) {
    int last = x->rank - 1;
    int64_t row[MAX_RANK] = {0}, row_start = 0, length = x->shape[last];
    for (int64_t word = 0; word < words; word++)
        for (uint64_t rest = flags[word]; rest; rest &= rest - 1) {
            int64_t at = word * WORD_BITS + __builtin_ctzll(rest);
            if (at - row_start >= length) {
                int64_t number = at / length;
                row_start = number * length;
                for (int axis = last - 1; axis >= 0; number /= x->shape[axis--])
                    row[axis] = number % x->shape[axis];
            }
            for (int axis = 0; axis <= last; axis++)
                *to++ = axis < last ? row[axis] : at - row_start;
        }
}

static Status nonzero_reference(const Node *node, const Evaluation *e) {
    (void)node;
    const Tensor *x = e->in[0];
    int64_t count = ELEMENTS(x), words = divide_up(count, WORD_BITS), found = 0;
    uint64_t *flags = ARENA_NEW(e->arena, uint64_t, words);
    if (!flags)
        return out_of_memory();
    for (int64_t word = 0, first = 0; word < words; word++, first += WORD_BITS) {
        flags[word] = flags_of_elements(x, first, min_int(count - first, WORD_BITS));
        found += __builtin_popcountll(flags[word]);
    }
    TRY(allocate_indices(e, (int64_t[]){found, x->rank}, 2));
    if (x->rank)
        write_positions(e->out[0]->data, x, flags, words);
    return NULL;
}

const Op op_nonzero = {
    .name = "nonzero",
    .flags = OP_DYNAMIC | OP_NO_QUANT,
    ARITY(1, 1),
    .attrs = NO_ATTR_SPECS,
    .infer = nonzero_infer,
    .reference = nonzero_reference,
};
