#include "backends/cpu/lower/reduce/totals.h"

/* A shorter line costs more to begin than to read. */
enum { SHORTEST_LINE = 24 };

TotalKind total_kind(const Node *node) {
    const char *kind = rush_attr_text(node, "kind");
    if (strcmp(kind, "prod") == 0)
        return node->inputs[0]->dtype == RUSH_BOOL ? TOTAL_MIN : TOTAL_PROD;
    return strstr(kind, "max") ? TOTAL_MAX : strstr(kind, "min") ? TOTAL_MIN : TOTAL_SUM;
}

bool accept_totals(const Node *node, Reason *reason) {
    Dtype dtype = node->inputs[0]->dtype;
    const char *kind = rush_attr_text(node, "kind");
    return (!dtype_is_complex(dtype) && ISA_SELECT(total_kernels, ISA_SCALAR)->stores[dtype] &&
            strcmp(kind, "logsumexp") != 0) ||
           decline(reason, "no kernel for %s of %s", kind, rush_dtype_name(dtype));
}

bool go_side_by_side(Loop *kept, Strided *in, Strided *out, int64_t length, int64_t stride) {
    int last = kept->rank - 1, across = last;
    if (length >= SHORTEST_LINE)
        return kept->shape[last] >= FEWEST_SIDE_BY_SIDE && in->strides[last] < stride;
    for (int axis = last - 1; axis >= 0; axis--)
        if (kept->shape[across] < FEWEST_SIDE_BY_SIDE && kept->shape[axis] > kept->shape[across])
            across = axis;
    loop_move_axis(kept, (int64_t *[]){in->strides, out->strides}, 2, across, last);
    return kept->shape[last] >= FEWEST_SIDE_BY_SIDE;
}
