#include "import/archive/pickle.h"

/* Those of protocol 2 that torch.save uses, by their names in Python's pickletools. */
/* clang-format off */
enum {
    MARK = '(', STOP = '.', NONE = 'N', BININT = 'J', BININT1 = 'K', BININT2 = 'M', BINFLOAT = 'G',
    BINUNICODE = 'X', GLOBAL = 'c', BINPERSID = 'Q', REDUCE = 'R', BUILD = 'b', EMPTY_DICT = '}',
    EMPTY_LIST = ']', EMPTY_TUPLE = ')', TUPLE = 't', APPEND = 'a', APPENDS = 'e', SETITEM = 's',
    SETITEMS = 'u', BINGET = 'h', LONG_BINGET = 'j', BINPUT = 'q', LONG_BINPUT = 'r', PROTO = 0x80,
    NEWOBJ, TUPLE1 = 0x85, TUPLE2, TUPLE3, NEWTRUE, NEWFALSE, LONG1,
};
/* clang-format on */

typedef struct Machine {
    Arena *arena;
    Bytes rest;
    Pickled **stack; /* NULL is a mark */
    size_t depth;
    Pickled **memo;
    size_t memo_count;
} Machine;

static Status malformed(void) {
    return fail(RUSH_INVALID_FILE, "it is not a pickle as torch.save writes them");
}

static Status take_bytes(Machine *m, uint64_t count, Bytes *bytes) {
    if (count > m->rest.count)
        return malformed();
    *bytes = (Bytes){m->rest.data, count};
    m->rest = (Bytes){m->rest.data + count, m->rest.count - count};
    return NULL;
}

/* Little-endian. Bytes past the eighth are dropped. */
static Status take_number(Machine *m, uint64_t count, bool is_signed, uint64_t *number) {
    Bytes bytes = {0};
    TRY(take_bytes(m, count, &bytes));
    *number = is_signed && count && bytes.data[count - 1] >> 7 ? UINT64_MAX : 0;
    while (count-- > 0)
        *number = *number << 8 | bytes.data[count];
    return NULL;
}

static Status push(Machine *m, Pickled item) {
    return (m->stack[m->depth++] = arena_copy(m->arena, &item, sizeof item)) ? NULL
                                                                             : out_of_memory();
}

static Status push_integer(Machine *m, uint64_t count, bool is_signed) {
    uint64_t number = 0;
    TRY(take_number(m, count, is_signed, &number));
    return push(m, (Pickled){PICKLED_INTEGER, .integer = (int64_t)number});
}

static Status push_text(Machine *m, uint64_t count) {
    Bytes text = {0};
    TRY(take_bytes(m, count, &text));
    return push(m, (Pickled){PICKLED_TEXT, .text = text});
}

static size_t two_lines(Bytes bytes) {
    size_t count = 0;
    for (int lines = 0; count < bytes.count && lines < 2; count++)
        lines += bytes.data[count] == '\n';
    return count;
}

#define TO_MARK SIZE_MAX

/* Moves `count` items off the stack, to the end of `list` or, without one, of the item below. */
static Status move_items(Machine *m, size_t count, Pickled *list) {
    size_t first = m->depth;
    while (m->depth - first < count && first > 0 && m->stack[first - 1])
        first--;
    if (count == TO_MARK ? first == 0 : m->depth - first < count)
        return malformed();
    size_t below = first - (count == TO_MARK);
    if (!list && (below == 0 || !(list = m->stack[below - 1])))
        return malformed();
    for (size_t i = first; i < m->depth; i++)
        if (!ARENA_PUSH(m->arena, list->items, list->count, m->stack[i]))
            return out_of_memory();
    m->depth = below;
    return NULL;
}

static Status gather(Machine *m, PickledKind kind, size_t count) {
    Pickled list = {.kind = kind};
    TRY(move_items(m, count, &list));
    return push(m, list);
}

/* Python numbers the items that it remembers in order. */
static Status use_memo(Machine *m, bool puts, uint64_t index_bytes) {
    uint64_t index = 0;
    TRY(take_number(m, index_bytes, false, &index));
    if (puts ? index != m->memo_count || !m->depth : index >= m->memo_count)
        return malformed();
    if (puts)
        return ARENA_PUSH(m->arena, m->memo, m->memo_count, m->stack[m->depth - 1])
                   ? NULL
                   : out_of_memory();
    m->stack[m->depth++] = m->memo[index];
    return NULL;
}

static Status step(Machine *m, uint64_t code) {
    uint64_t number = 0;
    switch (code) {
    case PROTO:
        return take_number(m, 1, false, &number);
    case MARK:
        m->stack[m->depth++] = NULL;
        return NULL;
    case NONE:
    case NEWTRUE:
    case NEWFALSE:
    case BINFLOAT:
        TRY(take_number(m, code == BINFLOAT ? 8 : 0, false, &number));
        return push(m, (Pickled){0});
    case BININT:
        return push_integer(m, 4, true);
    case BININT1:
    case BININT2:
        return push_integer(m, code == BININT1 ? 1 : 2, false);
    case LONG1:
        TRY(take_number(m, 1, false, &number));
        return push_integer(m, number, true);
    case BINUNICODE:
        TRY(take_number(m, 4, false, &number));
        return push_text(m, number);
    case GLOBAL:
        return push_text(m, two_lines(m->rest));
    case EMPTY_DICT:
    case EMPTY_LIST:
    case EMPTY_TUPLE:
        return gather(m, PICKLED_LIST, 0);
    case TUPLE1:
    case TUPLE2:
    case TUPLE3:
        return gather(m, PICKLED_LIST, code - TUPLE1 + 1);
    case TUPLE:
        return gather(m, PICKLED_LIST, TO_MARK);
    case REDUCE:
    case NEWOBJ:
        return gather(m, PICKLED_CALL, 2);
    case APPEND:
    case BUILD:
    case SETITEM:
        return move_items(m, code == SETITEM ? 2 : 1, NULL);
    case APPENDS:
    case SETITEMS:
        return move_items(m, TO_MARK, NULL);
    case BINPUT:
    case BINGET:
        return use_memo(m, code == BINPUT, 1);
    case LONG_BINPUT:
    case LONG_BINGET:
        return use_memo(m, code == LONG_BINPUT, 4);
    case BINPERSID: /* the tuple that names a storage stands for it */
        return NULL;
    default:
        return malformed();
    }
}

Status pickle_read(Bytes bytes, Arena *arena, const Pickled **root) {
    /* No code pushes more than one item. */
    Machine m = {arena, bytes, .stack = ARENA_NEW(arena, Pickled *, bytes.count)};
    if (!m.stack)
        return out_of_memory();
    for (uint64_t code = 0;;) {
        TRY(take_number(&m, 1, false, &code));
        if (code == STOP)
            return m.depth == 1 && (*root = m.stack[0]) ? NULL : malformed();
        TRY(step(&m, code));
    }
}

const Pickled *pickled_item(const Pickled *list, size_t index) {
    static const Pickled nothing;
    return index < list->count ? list->items[index] : &nothing;
}
