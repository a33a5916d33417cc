/* Prints what files and backends may rely on of each core operator, one fact to a line. */
#include "ops/ops.h"

#include <stdio.h>

static void list_counts(const Op *op, const char *what, size_t least, size_t most) {
    for (size_t count = least; count <= most && (most != ANY_COUNT || count <= 2); count++)
        printf("operator %s: may have %zu %s\n", op->name, count, what);
    if (most == ANY_COUNT)
        printf("operator %s: may have any more %s\n", op->name, what);
}

static void list(const Op *op) {
    static const char *const types[] = {
        [ATTR_INT] = "int",   [ATTR_INTS] = "ints",   [ATTR_SIZE] = "size", [ATTR_SIZES] = "sizes",
        [ATTR_REAL] = "real", [ATTR_REALS] = "reals", [ATTR_TEXT] = "text", [ATTR_GRAPH] = "graph"};
    list_counts(op, "inputs", op->min_inputs, op->max_inputs);
    list_counts(op, "outputs", op->min_outputs, op->max_outputs);
    for (unsigned slot = 0; slot < 32; slot++)
        if (op->optional_inputs >> slot & 1)
            printf("operator %s: input %u is optional\n", op->name, slot);
    for (const AttrSpec *attr = op->attrs; attr->name; attr++)
        printf("operator %s: attribute %s is %s\n", op->name, attr->name, types[attr->type]);
}

int main(void) {
#define LISTED(name) list(&op_##name);
#include "core_ops.def"
    return 0;
}
