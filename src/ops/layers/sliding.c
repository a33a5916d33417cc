#include "ops/layers/sliding.h"

/* With entries of 32 bits, the arithmetic of windows cannot overflow. */
Status check_list(const Node *node, const char *name, int64_t least) {
    const Attr *list = rush_attr_find(node, name);
    REQUIRE(list->count == (size_t)node->inputs[0]->rank - 2, "`%s` has %zu entries for %s", name,
            list->count, SHAPE_TEXT(node->inputs[0]));
    for (size_t i = 0; i < list->count; i++)
        REQUIRE(list->ints[i] >= least && list->ints[i] <= INT32_MAX, "`%s` cannot hold %" PRId64,
                name, list->ints[i]);
    return NULL;
}

Status count_steps(const Window *w, bool round_up, int64_t *steps) {
    for (int axis = 0; axis < w->rank; axis++) {
        steps[axis] = UNKNOWN;
        if (w->sizes[axis] == UNKNOWN || w->kernel[axis] == UNKNOWN)
            continue;
        int64_t stride = w->stride[axis], reach = w->sizes[axis] + w->before[axis];
        int64_t room = reach + w->after[axis] - window_span(w, axis) + (round_up ? stride - 1 : 0);
        REQUIRE(room >= 0, "a window of %" PRId64 " does not fit a padded size of %" PRId64,
                window_span(w, axis), reach + w->after[axis]);
        steps[axis] = room / stride + 1;
        /* A window that is there by rounding up must not begin in the padding. */
        if (round_up && (steps[axis] - 1) * stride >= reach)
            steps[axis]--;
    }
    return NULL;
}

void find_taps(const Window *w, int64_t step, int64_t *taps) {
    int64_t origin[MAX_WINDOW_RANK];
    for (int axis = w->rank - 1; axis >= 0; step /= w->steps[axis--])
        origin[axis] = step % w->steps[axis] * w->stride[axis] - w->before[axis];
    int64_t count = 1;
    taps[0] = 0;
    /* Each axis multiplies the list; going backwards lets it grow in place. */
    for (int axis = 0; axis < w->rank; count *= w->kernel[axis++]) {
        int64_t size = w->sizes[axis];
        for (int64_t i = count - 1; i >= 0; i--) {
            int64_t outer = taps[i];
            for (int64_t j = 0; j < w->kernel[axis]; j++) {
                int64_t at = origin[axis] + j * w->dilation[axis];
                int64_t *tap = &taps[i * w->kernel[axis] + j];
                if (outer == PAST_PADDING || at >= size + max_int(w->after[axis], 0))
                    *tap = PAST_PADDING;
                else
                    *tap = outer < 0 || at < 0 || at >= size ? IN_PADDING : outer * size + at;
            }
        }
    }
}
