/* The f32 convolution, and the ways to compute it that conv.c chooses among. All but the filter
 * work on channels-last images. All have panels of outputs over [taps][inputs], or for Winograd
 * over [inputs][taps]. */
#pragma once

#include "backends/cpu/kernels/float/geometry.h"
#include "backends/cpu/lower/float/product.h"

/* Of a conv or conv_transpose node that accept_conv took. */
Conv conv_geometry(const Node *node);
bool accept_conv(const Node *node, Reason *reason);

/* True if it is a plain matrix product, with a row for each pixel. */
bool is_pointwise(const Conv *conv);

typedef enum ConvMethod { CONV_DIRECT, CONV_DEPTHWISE, CONV_WINOGRAD } ConvMethod;

/* A convolution that is being lowered. */
typedef struct ConvPlan {
    const Node *node;
    const Value *x;
    Conv conv;
    ConvMethod method;
    Weights weights;
    WeightFormat format;
    Epilogue epilogue;
} ConvPlan;

/* Its epilogue is not yet absorbed, and it has weights only if they are constant. */
ConvPlan conv_plan(const Planner *p, const Node *node);
/* That of the only reader of a value, if that is a convolution of it with constant weights. */
bool conv_reading(const Planner *p, const Value *x, ConvPlan *plan);

/* Lowering.layout and Lowering.prepare. */
bool conv_layout(const Node *node, size_t input, Layout *layout);
Status conv_prepare(Loader *loader, const Node *node, const void **result);
/* Adds a step that packs weights that the model computes. */
Ref plan_packing(Planner *p, const Node *node);
/* For a kernel that reads only F32_PANELS, of one group: adds a step that widens any others, with
 * the epilogue's gains. Such weights are few beside the pixels that they meet. */
void plan_wide_weights(Planner *p, ConvPlan *plan);

/* A direct convolution as a product, but for its output. Adds the step that pads the input. */
Product plan_windows(Planner *p, const ConvPlan *plan);

/* Sizes may be unknown. */
bool winograd_pays(const Node *node);
/* These two choose among ways that read the same panels, so they can wait for the sizes. */
bool is_filter(const Conv *conv);
bool clipping_pays(const Planner *p, const ConvPlan *plan);

/* Each adds its steps. */
void plan_filter(Planner *p, const ConvPlan *plan);
void plan_clipped(Planner *p, const ConvPlan *plan);
void plan_depthwise(Planner *p, const ConvPlan *plan);
void plan_winograd(Planner *p, const ConvPlan *plan);
/* Completes the product that plan_windows gave. */
void plan_direct(Planner *p, const ConvPlan *plan, Product windows);
