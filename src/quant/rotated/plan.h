/* Which matrices of a module become those of ops/rotated.h, and what each becomes. It is made once,
 * and then applied to the module or to any copy of it. */
#pragma once

#include "base/pool.h"
#include "base/processor.h"
#include "quant/rotated/layers.h"
#include "quant/scheme.h"

/* Matrices that multiply the same input, which is then rotated once. */
typedef struct Family {
    struct Family *merged; /* into; NULL once the plan is made */
    int64_t depth;
    size_t matrix_count;
    struct PlannedMatrix **matrices;
    bool looked_up;
    double *squares; /* of each feature's weights, relative to its matrix's */
    float *gains;
    struct Covariance *covariance; /* of the input, while that is known */
} Family;

typedef struct PlannedMatrix {
    FloatMatrices weights;
    Family *family;
    bool multiplied, looked_up, stacked, makes_values, refused;
    double *squares; /* summed over each feature's weights */
    float *peaks;    /* their largest magnitude */
    int64_t bits;
    uint8_t *codes;
} PlannedMatrix;

typedef struct WeightPlan {
    Arena *arena;
    const Module *module;
    Pool *pool;
    Isa isa;
    int64_t bits;
    bool whole;        /* or else it has only what the int8 kernels cannot take: see plan_weights */
    bool lacks_6_bits; /* the backend would store them as 8 */
    Table table;
    size_t matrix_count, family_count;
    PlannedMatrix **matrices;
    Family **families;
    int64_t weight_count;
} WeightPlan;

/* Lists the matrices and their families, given the fields before `table`. Unless the plan is whole,
 * those are stacks, and large tables that are tied to a linear layer. */
Status plan_weights(WeightPlan *plan, const Recipe *recipe);
/* NULL if the node is no layer, or its matrix is not in the plan. */
PlannedMatrix *planned_matrix(const WeightPlan *plan, const Node *node, Layer *layer);
/* After they have been read, so that a large model is never all in memory. */
void page_out_weights(const WeightPlan *plan, const FloatMatrices *weights);
/* `user` is a Recipe whose plan has its codes. */
Status apply_plan(void *user, Graph *graph);

/* gains.c */

/* Sets `squares`, or refuses a matrix that is not finite. */
Status survey_weights(WeightPlan *plan);
/* From the weights alone, or with each feature's mean square over `rows` inputs. The second raises
 * those that are too small to trust; false if they are of no use. */
Status guess_gains(Family *family);
Status learn_gains(Family *family, double *energies, int64_t rows, bool *learnt);

/* bits.c */

/* Gives the matrices of these families their bits. */
Status share_bits(const WeightPlan *plan, Family *const *families, size_t count, bool calibrated);

/* fit.c */

/* A row of one of the matrices, as float32. `room` holds a row. */
void read_weights(const WeightPlan *plan, const FloatMatrices *weights, int64_t matrix, int64_t row,
                  float *to, void *room);
/* Gives a family's matrices their codes, in `arena`. */
Status fit_family(const WeightPlan *plan, const Family *family, Arena *arena);
