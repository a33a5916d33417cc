/* How a family's input features move together, and from that, how one weight can make up for the
 * error of another. */
#pragma once

#include "ops/rotated.h"
#include "quant/rotated/plan.h"

/* Only the lower triangle is kept, as square tiles of one group. */
typedef struct Covariance {
    const WeightPlan *plan;
    int64_t depth, groups, side;
    float *tiles;
    float *pending; /* inputs that are not counted yet: [feature][row] */
    int64_t rows, pending_rows;
    double share_left; /* once factored: of the error, after feedback */
} Covariance;

static inline float *covariance_tile(const Covariance *c, int64_t down, int64_t across) {
    return c->tiles + (down * (down + 1) / 2 + across) * c->side * c->side;
}

static inline int64_t group_length(int64_t depth, int64_t group) {
    return rotated_length(depth, group * ROTATED_GROUP);
}

size_t covariance_bytes(int64_t depth);
/* NULL if memory ran out. */
Covariance *covariance_create(const WeightPlan *plan, Arena *arena, int64_t depth);
void covariance_add(Covariance *c, const float *rows, int64_t count);
/* Sets the family's gains, and turns the tiles into GroupFit's feedback. If the inputs tell
 * nothing, takes the covariance from the family instead. */
Status covariance_factor(Family *family);

/* c = a @ b, plus c if `adds`. */
typedef struct TileProduct {
    float *c;
    const float *a, *b;
    int64_t rows, columns, depth; /* of at most a group each */
    int64_t c_stride, a_stride, b_stride;
    bool transposes_b, adds;
} TileProduct;
void multiply_tiles(Isa isa, TileProduct product);
