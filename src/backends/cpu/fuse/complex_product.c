/* Complex numbers are imported as real arithmetic on their parts, which a concat joins again. Here
 * the joining is one pass, and so is a whole product, as in a rotary embedding. */
#include "backends/cpu/fuse/fusions.h"
#include "backends/cpu/lower/complex/pairs.h"

/* Two parts are joined, and four are multiplied. They broadcast to `rank` axes of the pairs, which
 * are stored in the order of the first. */
static void plan_parts(Planner *p, const Value *pairs, const Value *const *parts, int count,
                       int rank) {
    const ComplexKernels *kernels = ISA_SELECT(complex_kernels, plan_isa(p));
    PairWork work = {count == 2 ? kernels->join : kernels->multiply, .part_count = count};
    for (int k = 0; k < count; k++)
        work.parts[k] = strided_broadcast(plan_input(p, parts[k], ANY_STRIDES), parts[k], rank);
    Strided order = work.parts[0];
    for (int axis = 0; axis < pairs->rank - 1; axis++)
        order.strides[axis] = order.strides[axis] ? order.strides[axis] : INT64_MAX;
    order.strides[pairs->rank - 1] = 0;
    work.to = plan_output_as(p, pairs, strided_like(pairs, &order));
    plan_pairs(p, count == 2 ? "complex_parts" : "complex_product",
               loop_over(pairs->shape, pairs->rank - 1), work);
}

static bool joins_parts(const Planner *p, const Node *node) {
    if (!node || plan_lowering(p, node) != &lowering_concat || node->input_count != 2)
        return false;
    const Value *pairs = node->outputs[0];
    int last = pairs->rank - 1;
    return pairs->dtype == RUSH_F32 && ELEMENTS(pairs) > 0 && !pairs->channels_last &&
           rush_attr_int(node, "axis") == last && pairs->shape[last] == 2 &&
           node->inputs[0]->shape[last] == 1;
}

bool fusion_complex_parts(Planner *p, const Node *node) {
    if (!joins_parts(p, node))
        return false;
    const Value *pairs = node->outputs[0], *parts[] = {node->inputs[0], node->inputs[1]};
    plan_parts(p, pairs, parts, 2, pairs->rank);
    return true;
}

/* The node that computes `value` for `reader` alone, if it is of this kind and yet to be lowered.
 */
static const Node *term_of(const Planner *p, const Node *reader, const Value *value,
                           const char *kind) {
    const Node *node = value->producer, *other;
    if (!node || !node_is_kind(node, &op_binary, kind) || plan_sole_reader(p, value) != reader ||
        plan_lowering(p, node) != &lowering_elementwise)
        return NULL;
    for (size_t i = 0; (other = plan_reader(p, node->inputs[0], i)); i++)
        if (other == node)
            return node;
    return NULL;
}

static bool multiplies(const Node *node, const Value *a, const Value *b) {
    return (node->inputs[0] == a && node->inputs[1] == b) ||
           (node->inputs[0] == b && node->inputs[1] == a);
}

/* True if the node gives its operand a last axis of size 1, for `join` alone. */
static bool feeds(const Planner *p, const Node *node, const Node *join) {
    if (!node || node->op != &op_reshape || plan_sole_reader(p, node->outputs[0]) != join)
        return false;
    const Value *x = node->inputs[0], *y = node->outputs[0];
    return shape_equal(x->shape, x->rank, y->shape, y->rank - 1);
}

/* (a + ib)(c + id) is ac - bd, and ad + bc. `ac` is the first node. */
bool fusion_complex_product(Planner *p, const Node *ac) {
    const Node *real = plan_sole_reader(p, ac->outputs[0]);
    if (!node_is_kind(ac, &op_binary, "mul") || !real || !node_is_kind(real, &op_binary, "sub") ||
        real->inputs[0] != ac->outputs[0] || plan_lowering(p, real) != &lowering_elementwise)
        return false;
    const Node *left = plan_sole_reader(p, real->outputs[0]);
    const Node *join = left ? plan_sole_reader(p, left->outputs[0]) : NULL;
    if (!joins_parts(p, join) || join->inputs[0] != left->outputs[0])
        return false;
    const Node *right = join->inputs[1]->producer;
    if (!feeds(p, left, join) || !feeds(p, right, join))
        return false;
    const Node *bd = term_of(p, real, real->inputs[1], "mul");
    const Node *imaginary = term_of(p, right, right->inputs[0], "add");
    const Node *one = imaginary ? term_of(p, imaginary, imaginary->inputs[0], "mul") : NULL;
    const Node *other = imaginary ? term_of(p, imaginary, imaginary->inputs[1], "mul") : NULL;
    if (!bd || !one || !other)
        return false;
    const Value *a = ac->inputs[0], *b = bd->inputs[0], *c = ac->inputs[1], *d = bd->inputs[1];
    if (!(multiplies(one, a, d) && multiplies(other, b, c)) &&
        !(multiplies(one, b, c) && multiplies(other, a, d)))
        return false;
    if (a->dtype != RUSH_F32 || !plan_has(p, b) || !plan_has(p, d))
        return false;
    const Node *absorbed[] = {bd, real, one, other, imaginary, left, right, join};
    for (size_t i = 0; i < COUNT_OF(absorbed); i++)
        plan_absorb(p, absorbed[i]);
    const Value *pairs = join->outputs[0];
    plan_parts(p, pairs, (const Value *[]){a, b, c, d}, 4, pairs->rank - 1);
    return true;
}
