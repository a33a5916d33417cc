/* Views that cut an axis into parts. */
#include "import/graph/converter.h"
#include "import/sizes/numbers.h"

static Value *unbind(Call *c) {
    Value *x = arg_tensor(c, "0");
    int axis = arg_axis(c, "dim", 0, x->rank);
    for (size_t i = 0; i < c->result_count; i++)
        give(c, i, build_pick(c->b, x, axis, SIZE((int64_t)i)));
    return NULL;
}

typedef enum Cuts { BY_LENGTH, BY_LENGTHS, BY_CHUNKS, BY_SECTIONS, BY_POSITIONS, BY_TENSOR } Cuts;

/* Where part `i` ends, if it is not the last. `numbers` is the operator's second argument. */
static Size part_end(Builder *b, Cuts cuts, Sizes numbers, Size total, Size start, size_t i) {
    Size first = numbers.items[0], own = numbers.items[i < numbers.count ? i : 0];
    if (cuts == BY_POSITIONS)
        return own;
    if (cuts == BY_LENGTH || cuts == BY_LENGTHS)
        return size_add(b, start, own);
    /* Chunks are all rounded up. Sections are too, until the remainder is used up. */
    Size slack = size_sub(b, first, SIZE(cuts == BY_CHUNKS ? 1 : i + 1));
    Size length = size_div(b, size_add(b, total, slack), first);
    return size_add(b, start, length);
}

/* A vector holds the positions, and a scalar the number of sections, which the results show. */
static Sizes cuts_in_tensor(Call *c, Cuts *cuts) {
    Builder *b = c->b;
    Value *tensor = arg_as(c, "1", RUSH_I64);
    Sizes numbers = {builder_array(b, c->result_count, sizeof(Size)), c->result_count};
    if (!numbers.items)
        return (Sizes){c->spare, 0};
    *cuts = tensor->rank ? BY_POSITIONS : BY_SECTIONS;
    numbers.items[0] = SIZE((int64_t)c->result_count);
    if (!tensor->rank)
        build_check(b, build_binary(b, "eq", tensor, size_value(b, numbers.items[0])),
                    "the number of sections differs from the example's");
    for (size_t i = 0; tensor->rank && i + 1 < c->result_count; i++)
        numbers.items[i].value =
            build(b, &op_item, IN(build_pick(b, tensor, 0, SIZE((int64_t)i))), NO_ATTRS);
    return numbers;
}

static Value *split(Call *c) {
    Value *x = arg_tensor(c, "0");
    /* hsplit, vsplit and dsplit have their axis in the row. */
    int axis = c->row->kind ? *c->row->kind - '0' : arg_axis(c, "dim", 0, x->rank);
    axis = x->rank == 1 ? 0 : axis;
    Cuts cuts = (Cuts)c->row->option;
    Sizes numbers = cuts == BY_TENSOR ? cuts_in_tensor(c, &cuts) : arg_sizes(c, "1");
    Size total = size_of(c->b, x, axis), start = SIZE(0);
    for (size_t i = 0; i < c->result_count; i++) {
        Size end = i + 1 < c->result_count ? part_end(c->b, cuts, numbers, total, start, i) : total;
        /* Export takes the last part for granted if a size of 2 is enough to have it. */
        if (i > 0 && i + 1 == c->result_count && total.value &&
            (cuts == BY_LENGTH || cuts == BY_CHUNKS)) {
            Value *exists = number_binary(c->b, "lt", size_value(c->b, start), total.value);
            if (cuts == BY_CHUNKS) /* of nothing, there are as many as were asked for */
                exists = number_binary(
                    c->b, "or", exists,
                    number_binary(c->b, "eq", total.value, build_int(c->b, RUSH_I64, 0)));
            number_check(c->b, exists, "it gives fewer parts than it did at export");
        }
        give(c, i, build_span(c->b, x, axis, start, end));
        start = end;
    }
    return NULL;
}

const Converter split_converters[] = {
    {OPS("aten.unbind.int"), unbind, "slice reshape", .flags = ALIASES},
    {OPS("aten.split.Tensor", "aten.unsafe_split.Tensor"), split, "slice", NULL, BY_LENGTH,
     ALIASES},
    {OPS("aten.split_with_sizes.default", "aten.split.sizes",
         "aten.unsafe_split_with_sizes.default"),
     split, "slice", NULL, BY_LENGTHS, ALIASES},
    {OPS("aten.chunk.default", "aten.unsafe_chunk.default"), split, "slice", NULL, BY_CHUNKS,
     ALIASES},
    {OPS("aten.tensor_split.sections"), split, "slice", NULL, BY_SECTIONS, ALIASES},
    {OPS("aten.tensor_split.indices"), split, "slice", NULL, BY_POSITIONS, ALIASES},
    {OPS("aten.tensor_split.tensor_indices_or_sections"), split, "slice", NULL, BY_TENSOR, ALIASES},
    {OPS("aten.vsplit.int"), split, "slice", "0", BY_SECTIONS, ALIASES},
    {OPS("aten.hsplit.int"), split, "slice", "1", BY_SECTIONS, ALIASES},
    {OPS("aten.dsplit.int"), split, "slice", "2", BY_SECTIONS, ALIASES},
    {OPS("aten.vsplit.array"), split, "slice", "0", BY_POSITIONS, ALIASES},
    {OPS("aten.hsplit.array"), split, "slice", "1", BY_POSITIONS, ALIASES},
    {OPS("aten.dsplit.array"), split, "slice", "2", BY_POSITIONS, ALIASES},
    {0},
};
