/* Each run of a node takes a new key from the system, so no two contexts or processes draw alike.
 */
#include "backends/cpu/kernels/select/random.h"
#include "backends/cpu/plan/lowering.h"
#include "base/os/process.h"
#include "ops/element.h"

#include <math.h>

typedef struct Draws {
    const RandomKernels *kernels;
    Ref key, to;
    Dtype dtype;
    int64_t count;
    bool normal;
} Draws;

static Status choose_key(const void *args, const Worker *w) {
    return random_seed(ref_data(w, ((const Draws *)args)->key));
}

static uint64_t key_of(const Draws *s, const Worker *w) {
    return *(const uint64_t *)ref_data(w, s->key);
}

static int64_t block_size(const Draws *s, int64_t block) {
    return min_int(s->count - block * RANDOM_BLOCK, RANDOM_BLOCK);
}

/* In [0, 1), with 53 bits. */
static void draw_doubles(const Draws *s, const Worker *w, double *to, int64_t block) {
    uint32_t high[RANDOM_BLOCK], low[RANDOM_BLOCK];
    s->kernels->words(high, key_of(s, w), 2 * block);
    s->kernels->words(low, key_of(s, w), 2 * block + 1);
    for (int i = 0; i < RANDOM_BLOCK; i++)
        to[i] = (int32_t)(high[i] >> 1) * 0x1p-31 + (int32_t)(low[i] >> 10) * 0x1p-53;
}

static void floats_task(const void *args, const Worker *w) {
    const Draws *s = args;
    /* With no more bits than the dtype holds, nothing rounds up to 1. */
    int bits = s->dtype == RUSH_F32 ? 24 : s->dtype == RUSH_F16 ? 11 : 8;
    float drawn[RANDOM_BLOCK];
    for (int64_t block = w->first; block < w->end; block++) {
        if (s->normal)
            s->kernels->normal(drawn, key_of(s, w), block);
        else
            s->kernels->uniform(drawn, key_of(s, w), block, bits);
        void *to = element_at(w, s->to, s->dtype, block * RANDOM_BLOCK);
        if (s->dtype == RUSH_F32)
            memcpy(to, drawn, (size_t)block_size(s, block) * sizeof *drawn);
        else
            for (int64_t i = 0; i < block_size(s, block); i++)
                store_real(to, s->dtype, i, drawn[i]);
    }
}

static void doubles_task(const void *args, const Worker *w) {
    const Draws *s = args;
    double drawn[RANDOM_BLOCK];
    for (int64_t block = w->first; block < w->end; block++) {
        draw_doubles(s, w, drawn, block);
        for (int64_t i = 0; s->normal && i < block_size(s, block); i += 2) { /* Box-Muller */
            double radius = sqrt(-2 * log(1 - drawn[i])), angle = 2 * M_PI * drawn[i + 1];
            drawn[i] = radius * cos(angle);
            drawn[i + 1] = radius * sin(angle);
        }
        memcpy(element_at(w, s->to, RUSH_F64, block * RANDOM_BLOCK), drawn,
               (size_t)block_size(s, block) * sizeof *drawn);
    }
}

/* Fisher-Yates: each number joins at the end, and trades places with any up to itself. */
static void shuffle_task(const void *args, const Worker *w) {
    const Draws *s = args;
    int64_t *to = ref_data(w, s->to);
    double drawn[RANDOM_BLOCK];
    for (int64_t block = w->first; block < w->end; block++) {
        draw_doubles(s, w, drawn, block);
        for (int64_t i = 0, at = block * RANDOM_BLOCK, size = block_size(s, block); i < size;
             i++, at++) {
            int64_t other = (int64_t)(drawn[i] * (double)(at + 1));
            to[at] = to[other];
            to[other] = at;
        }
    }
}

static void lower_random(Planner *p, const Node *node) {
    const Value *y = node->outputs[0];
    Draws s = {.kernels = ISA_SELECT(random_kernels, plan_isa(p)),
               .key = plan_buffer(p, sizeof(uint64_t)),
               .dtype = y->dtype,
               .count = ELEMENTS(y),
               .normal = node_is_kind(node, &op_random, "normal")};
    s.to = plan_output(p, y, ANY_STRIDES).at;
    Step step = {"random", y->dtype == RUSH_F64 ? doubles_task : floats_task,
                 divide_up(s.count, RANDOM_BLOCK), .cycles = INT64_C(2) * RANDOM_BLOCK,
                 .check = choose_key};
    if (node_is_kind(node, &op_random, "permutation")) {
        step.task = shuffle_task;
        step.tasks = 1;
    }
    plan_step(p, step, &s, sizeof s);
}

const Lowering lowering_random = {.lower = lower_random};
