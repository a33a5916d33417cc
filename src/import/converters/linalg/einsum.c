/* einsum, and the products that are cases of it. Each pair of operands becomes one matmul. */
#include "import/graph/converter.h"

/* Labels are the axes of an ellipsis, which end at MAX_RANK, and then the 52 letters. */
typedef uint64_t LabelSet;
#define ONLY(label) ((LabelSet)1 << (label))
enum { LETTERS = 26, LABEL_COUNT = MAX_RANK + 2 * LETTERS };
_Static_assert(LABEL_COUNT <= 64, "a LabelSet has a bit for each label");

typedef struct Subscripted {
    Value *value;
    int rank, labels[2 * MAX_RANK];
} Subscripted;

static LabelSet labels_of(const Subscripted *term) {
    LabelSet set = 0;
    for (int axis = 0; axis < term->rank; axis++)
        set |= ONLY(term->labels[axis]);
    return set;
}

/* The first axis with this label, or else the rank. */
static int axis_of(const Subscripted *term, int label) {
    int axis = 0;
    while (axis < term->rank && term->labels[axis] != label)
        axis++;
    return axis;
}

static void drop_label(Subscripted *term, int axis) {
    term->rank--;
    memmove(term->labels + axis, term->labels + axis + 1, (term->rank - axis) * sizeof(int));
}

/* Appends those of a term's labels that are in a set. */
static void take_labels(Subscripted *to, const Subscripted *from, LabelSet set) {
    for (int axis = 0; axis < from->rank; axis++)
        if (set & ONLY(from->labels[axis]))
            to->labels[to->rank++] = from->labels[axis];
}

/* Takes the diagonal where a label repeats, and sums over the labels that are not needed. */
static void simplify(Builder *b, Subscripted *term, LabelSet needed) {
    for (int axis = 0; axis < term->rank && !b->status; axis++) {
        int label = term->labels[axis], first = axis_of(term, label);
        if (first == axis)
            continue;
        term->value = build_diagonal(b, term->value, first, axis, 0);
        drop_label(term, axis);
        drop_label(term, first);
        term->labels[term->rank++] = label;
        axis = 0;
    }
    unsigned summed = 0;
    for (int axis = term->rank - 1; axis >= 0; axis--) {
        if (!(needed & ONLY(term->labels[axis]))) {
            summed |= 1U << axis;
            drop_label(term, axis);
        }
    }
    if (summed)
        term->value = build_reduce(b, "sum", term->value, summed, false);
}

/* An axis of size 1 that broadcasts against the other term might as well not be there. */
static void drop_broadcast_axes(Builder *b, Subscripted *term, const Subscripted *other) {
    for (int axis = term->rank - 1; axis >= 0 && !b->status; axis--) {
        int twin = axis_of(other, term->labels[axis]);
        if (term->value->shape[axis] == 1 && twin < other->rank && other->value->shape[twin] != 1) {
            term->value = build_squeeze(b, term->value, axis);
            drop_label(term, axis);
        }
    }
}

/* The term's axes in the order of `order`, which has the same labels. */
static Value *arranged(Builder *b, const Subscripted *term, const Subscripted *order) {
    int64_t axes[2 * MAX_RANK] = {0};
    for (int axis = 0; axis < order->rank; axis++)
        axes[axis] = axis_of(term, order->labels[axis]);
    return build_permute(b, term->value, axes);
}

/* As [batch..., own, summed], with the shared labels in the order that `leader` has them. */
static Value *as_matrices(Builder *b, const Subscripted *term, const Subscripted *leader,
                          LabelSet batch, LabelSet summed) {
    Subscripted order = {0};
    take_labels(&order, leader, batch);
    int rows = order.rank;
    take_labels(&order, term, ~(batch | summed));
    int columns = order.rank;
    take_labels(&order, leader, summed);
    Value *x = arranged(b, term, &order);
    x = summed ? build_flatten(b, x, columns, order.rank - 1) : build_unsqueeze(b, x, columns);
    return rows < columns ? build_flatten(b, x, rows, columns - 1) : build_unsqueeze(b, x, rows);
}

static Subscripted contract(Builder *b, Subscripted x, Subscripted y, LabelSet needed) {
    simplify(b, &x, ~(LabelSet)0);
    simplify(b, &y, ~(LabelSet)0);
    drop_broadcast_axes(b, &x, &y);
    drop_broadcast_axes(b, &y, &x);
    simplify(b, &x, needed | labels_of(&y));
    simplify(b, &y, needed | labels_of(&x));
    if (b->status)
        return (Subscripted){.value = x.value};

    LabelSet shared = labels_of(&x) & labels_of(&y), batch = shared & needed;
    Value *left = as_matrices(b, &x, &x, batch, shared & ~needed);
    Value *right = as_matrices(b, &y, &x, batch, shared & ~needed);
    Value *product =
        shared & ~needed
            ? build_linear(b, left, right, NULL)
            : build_mul(b, left, build_transpose(b, right, right->rank - 2, right->rank - 1));
    Subscripted result = {0};
    take_labels(&result, &x, batch);
    take_labels(&result, &x, ~shared);
    take_labels(&result, &y, ~shared);
    Size shape[2 * MAX_RANK];
    for (int axis = 0; axis < result.rank; axis++) {
        const Subscripted *owner = labels_of(&x) & ONLY(result.labels[axis]) ? &x : &y;
        shape[axis] = size_of(b, owner->value, axis_of(owner, result.labels[axis]));
    }
    result.value = build_reshape(b, product, shape, result.rank);
    result.rank = result.value->rank;
    return result;
}

/* From left to right. There is at least one term. */
static Value *evaluate(Call *c, const Subscripted *terms, size_t count, const Subscripted *output) {
    Subscripted product = terms[0];
    for (size_t i = 1; i < count && !c->b->status; i++) {
        LabelSet needed = labels_of(output);
        for (size_t later = i + 1; later < count; later++)
            needed |= labels_of(&terms[later]);
        product = contract(c->b, product, terms[i], needed);
    }
    simplify(c->b, &product, labels_of(output));
    require(c, labels_of(&product) == labels_of(output) && product.rank == output->rank,
            "its output's subscripts do not suit its operands");
    return arranged(c->b, &product, output);
}

/* ---- The operators ---- */

static int letter_label(char letter) {
    return letter >= 'A' && letter <= 'Z'   ? MAX_RANK + letter - 'A'
           : letter >= 'a' && letter <= 'z' ? MAX_RANK + LETTERS + letter - 'a'
                                            : -1;
}

/* Reads one operand's subscripts, up to a comma or the arrow. */
static Subscripted parse_term(Call *c, const char **text, int rank) {
    size_t length = strcspn(*text, ",-");
    int unnamed = rank;
    for (size_t i = 0; i < length; i++)
        unnamed -= letter_label((*text)[i]) >= 0;
    Subscripted term = {0};
    for (size_t i = 0; i < length && unnamed >= 0; i++) {
        if (letter_label((*text)[i]) >= 0)
            term.labels[term.rank++] = letter_label((*text)[i]);
        for (; (*text)[i] == '.' && unnamed > 0; unnamed--)
            term.labels[term.rank++] = MAX_RANK - unnamed;
    }
    require(c, unnamed == 0, "its subscripts do not suit its operands");
    *text += length + ((*text)[length] == ',');
    return term;
}

static Value *einsum(Call *c) {
    const char *text = arg_text(c, "equation", "");
    Inputs operands = arg_tensors(c, "tensors");
    Subscripted *terms = builder_array(c->b, operands.count, sizeof *terms), output = {0};
    int uses[LABEL_COUNT] = {0};
    for (size_t i = 0; i < operands.count && require(c, operands.values[i], "it is given None");
         i++) {
        terms[i] = parse_term(c, &text, operands.values[i]->rank);
        terms[i].value = as_result(c, operands.values[i]);
        for (int axis = 0; axis < terms[i].rank; axis++)
            uses[terms[i].labels[axis]]++;
    }
    if (!require(c, operands.count > 0, "it has no operands"))
        return NULL;
    if (text[0] == '-' && text[1] == '>') {
        text += 2;
        output = parse_term(c, &text, c->declared->rank);
    } else { /* the ellipsis, then the letters that appear once, in order */
        for (int label = 0; label < LABEL_COUNT && output.rank < MAX_RANK; label++)
            if (uses[label] == 1 || (uses[label] && label < MAX_RANK))
                output.labels[output.rank++] = label;
    }
    return evaluate(c, terms, operands.count, &output);
}

/* An operand whose axes have the labels from `first` on. */
static Subscripted numbered(Call *c, const char *name, int first) {
    Subscripted term = {.value = arg_operand(c, name)};
    for (; term.rank < term.value->rank; term.rank++)
        term.labels[term.rank] = first + term.rank;
    return term;
}

/* Without lists of axes, this is `inner`, over the last of each. */
static Value *tensordot(Call *c) {
    Subscripted terms[] = {numbered(c, "self", 0), numbered(c, "other", MAX_RANK)}, output = {0};
    Ints left = arg_axes(c, "dims_self", terms[0].rank);
    Ints right = arg_axes(c, "dims_other", terms[1].rank);
    if (!arg_given(c, "dims_self")) {
        left = (Ints){left.items, 1};
        left.items[0] = terms[0].rank - 1;
        right.items[0] = terms[1].rank - 1;
    }
    LabelSet summed = 0;
    for (size_t i = 0; i < left.count && terms[0].rank && terms[1].rank; i++) {
        terms[1].labels[right.items[i]] = (int)left.items[i];
        summed |= ONLY(left.items[i]);
    }
    take_labels(&output, &terms[0], ~summed);
    take_labels(&output, &terms[1], ~summed);
    return evaluate(c, terms, 2, &output);
}

static Value *bilinear(Call *c) {
    enum { OUT = MAX_RANK, FIRST, SECOND };
    Subscripted terms[] = {numbered(c, "input1", 0), numbered(c, "weight", OUT),
                           numbered(c, "input2", 0)};
    if (!require(c, terms[0].rank > 0 && terms[2].rank > 0, "its inputs are scalars"))
        return NULL;
    Subscripted output = terms[0];
    output.labels[output.rank - 1] = OUT;
    terms[0].labels[terms[0].rank - 1] = FIRST;
    terms[2].labels[terms[2].rank - 1] = SECOND;
    Value *y = evaluate(c, terms, 3, &output), *bias = arg_optional(c, "bias", c->dtype);
    return bias ? build_add(c->b, y, bias) : y;
}

/* What bilinear decomposes to. Each operand lacks the axes in its `expand` list. */
static Value *trilinear(Call *c) {
    static const char *const names[][2] = {{"i1", "expand1"}, {"i2", "expand2"}, {"i3", "expand3"}};
    Subscripted terms[3] = {0}, output = {0};
    int rank = c->declared->rank + (int)arg_shape(c, "sumdim").count;
    if (!require(c, rank <= MAX_RANK, "it has more than %d axes", MAX_RANK))
        return NULL;
    Subscripted all = {0};
    for (; all.rank < rank; all.rank++)
        all.labels[all.rank] = all.rank;
    for (size_t i = 0; i <= COUNT_OF(terms); i++) {
        Ints absent = arg_axes(c, i < COUNT_OF(terms) ? names[i][1] : "sumdim", rank);
        LabelSet set = 0;
        for (size_t j = 0; j < absent.count; j++)
            set |= ONLY(absent.items[j]);
        take_labels(i < COUNT_OF(terms) ? &terms[i] : &output, &all, ~set);
    }
    for (size_t i = 0; i < COUNT_OF(terms); i++) {
        terms[i].value = arg_operand(c, names[i][0]);
        require(c, terms[i].value->rank == terms[i].rank, "`%s` does not suit it", names[i][1]);
    }
    return evaluate(c, terms, 3, &output);
}

const Converter einsum_converters[] = {
    {OPS("aten.einsum.default"), einsum, "matmul", .flags = ALIASES},
    {OPS("aten.tensordot.default", "aten.inner.default"), tensordot, "matmul"},
    {OPS("aten.bilinear.default"), bilinear, "matmul"},
    {OPS("aten._trilinear.default"), trilinear, "matmul"},
    {0},
};
