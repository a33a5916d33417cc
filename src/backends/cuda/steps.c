#include "plan.h"

#include "generate/generators.h"
#include "operators.h"

enum {
    TILES_TIMED = 2,
    ALGORITHMS_TIMED = 3, /* of each library, fused and not */
    MAX_WAYS = TILES_TIMED + 2 * ALGORITHMS_TIMED,
    /* In multiply-adds. Below this a product's time is that of a launch, and the generated kernels
     * launch faster, since they fetch their weights while the kernel before them runs. */
    LIBRARY_WORK = 200 * 1000 * 1000,
};

typedef struct StepList {
    GpuPlan *plan;
    GpuStep **end;
    const Kernel *kernel;
    Way ways[MAX_WAYS];
    int way_count;
} StepList;

static Launch generated(StepList *b, Generator *generator, const void *detail) {
    return generate(&b->plan->schedule, &b->plan->scratch, b->kernel, generator, detail);
}

static void add_generated(StepList *b, Generator *generator, const void *detail) {
    Launch launch = generated(b, generator, detail);
    if (launch.blocks)
        b->ways[b->way_count++] = (Way){.launch = launch};
}

static void close_step(StepList *b, bool completes) {
    if (!b->way_count)
        return;
    GpuStep *step = *b->end = NEW(&b->plan->arena, GpuStep, 1);
    *step = (GpuStep){.kernel = b->kernel, .completes = completes, .way_count = b->way_count};
    step->ways = NEW(&b->plan->arena, Way, b->way_count);
    memcpy(step->ways, b->ways, (size_t)b->way_count * sizeof(Way));
    b->end = &step->next;
    b->way_count = 0;
}

static void add_calls(StepList *b, const LibraryCall *call, Launch launch) {
    bool is_matmul = call->product->kind != PRODUCT_CONV || is_pointwise(call->product);
    for (int rank = 0; rank < ALGORITHMS_TIMED; rank++)
        b->ways[b->way_count++] =
            (Way){is_matmul ? &library_blas : &library_dnn, *call, rank, .launch = launch};
}

static bool is_relu(const rush_node *node) {
    const rush_value *low = is_op(node, "clamp") && !node->inputs[2] ? node->inputs[1] : NULL;
    return low && low->data && ELEMENTS(low) == 1 && real_at(low, 0) == 0;
}

/* A library's arguments are fixed in the graph, so it is kept off the caller's memory. */
static bool suits_library(const GpuPlace *place, const rush_value *value, const GpuPlace *dense) {
    return place && place->buffer->space == SPACE_ARENA && place->dtype == dense->dtype &&
           !place->view.offset && same_strides(value, &place->view, &dense->view);
}

/* Whether the epilogue is one that libraries have: an addition and a relu, both optional. */
static bool match_epilogue(GpuSchedule *schedule, const Kernel *kernel, LibraryCall *call) {
    const rush_value *y = kernel->core->outputs[0], *value = kernel->root;
    GpuPlace dense = call->places[CALL_OUTPUT];
    call->places[CALL_OUTPUT] = kernel->out;
    if (kernel->siblings[0])
        return true;
    if (!SAME_SHAPE(value, y) || !suits_library(&kernel->out, y, &dense) || y->quant ||
        y->dtype != value->dtype ||
        (kernel->product.kind == PRODUCT_BATCHED && kernel->core->inputs[2]))
        return false;
    if (is_relu(value->producer)) {
        call->relu = true;
        value = value->producer->inputs[0];
    }
    const rush_node *sum = value->producer;
    if (value == y)
        return true;
    if (!is_op(sum, "binary") || !has_kind(sum, "add") || value->quant ||
        (sum->inputs[0] == y) == (sum->inputs[1] == y))
        return false;
    const rush_value *other = sum->inputs[sum->inputs[0] == y];
    const GpuPlace *residual = other->data ? NULL : place_stored(schedule, other);
    if (!SAME_SHAPE(other, y) || !suits_library(residual, y, &dense))
        return false;
    call->places[CALL_RESIDUAL] = *residual;
    return true;
}

static void add_libraries(StepList *b) {
    GpuSchedule *schedule = &b->plan->schedule;
    const Kernel *kernel = b->kernel;
    const GpuProduct *product = &kernel->product;
    const rush_value *y = kernel->core->outputs[0];
    LibraryCall plain = {product, kernel->core,
                         .places = {place_of_operand(schedule, &kernel->operands[0])}};
    if (plain.places[CALL_INPUT].buffer->space == SPACE_BOUNDARY)
        return;
    plain.places[CALL_WEIGHTS] = product->kind == PRODUCT_BATCHED
                                     ? place_of_operand(schedule, &kernel->operands[1])
                                     : product_weights(schedule, kernel);
    plain.places[CALL_OUTPUT] =
        (GpuPlace){buffer_create(schedule, SPACE_ARENA, ELEMENTS(y) * dtype_bytes(product->dtype)),
                   product->dtype,
                   .view = view_with_innermost(y, product->kind == PRODUCT_CONV ? 1 : y->rank - 1,
                                               product->n)};

    LibraryCall fused = plain;
    bool fuses = match_epilogue(schedule, kernel, &fused);
    if (fuses) {
        fused.places[CALL_BIAS] = product_bias(schedule, kernel, product->dtype);
        /* For reports: it computes the nodes that the first way does. */
        const Launch *own = &b->ways[0].launch;
        add_calls(b, &fused, (Launch){.nodes = own->nodes, .node_count = own->node_count});
    }
    /* A library may have no fused algorithm, or one whose relu loses NaNs. */
    if (!fuses || fused.relu || product->kind == PRODUCT_CONV)
        add_calls(b, &plain, generated(b, generate_epilogue, &plain.places[CALL_OUTPUT]));
}

static void add_product(StepList *b) {
    const GpuProduct *product = &b->kernel->product;
    bool large = (double)product->m * (double)product->n * (double)product->k >= LIBRARY_WORK;
    if (on_tensor_cores(product)) {
        BlockTile tiles[TILES_TIMED];
        int count = choose_tiles(product, b->plan->session->processors, tiles, TILES_TIMED);
        for (int i = 0; i < count; i++)
            add_generated(b, generate_tiled, &tiles[i]);
    } else {
        add_generated(b, operator_of(b->kernel->core)->generator, NULL);
    }
    if (dtype_is_float(product->dtype) && (large || !on_tensor_cores(product)))
        add_libraries(b);
}

/* A put starts from a copy of its target. One that writes state checks all its indices instead. */
static void prepare_put(StepList *b) {
    const Kernel *kernel = b->kernel;
    Launch launch = kernel->writes_state
                        ? generated(b, operator_of(kernel->core)->generator, "check")
                        : generated(b, generate_put_target, NULL);
    if (launch.blocks && (launch.can_fault || !kernel->writes_state))
        b->ways[b->way_count++] = (Way){.launch = launch};
    close_step(b, false);
}

static void add_kernel(StepList *b, const Kernel *kernel) {
    for (size_t i = 0; i < COUNT_OF(kernel->operands); i++)
        if (kernel->operands[i].copy)
            add_kernel(b, kernel->operands[i].copy);
    b->kernel = kernel;
    if (operator_is_put(kernel->core)) {
        prepare_put(b);
    } else if (kernel->root && !ELEMENTS(kernel->root)) {
        return;
    }
    if (kernel->product.kind != PRODUCT_NONE)
        add_product(b);
    else
        add_generated(b, kernel->core ? operator_of(kernel->core)->generator : generate_map, NULL);
    close_step(b, kernel->root && !kernel->is_copy);
}

void steps_build(GpuPlan *plan) {
    StepList *b = NEW(&plan->arena, StepList, 1);
    b->plan = plan;
    b->end = &plan->steps;
    for (const Kernel *kernel = plan->schedule.kernels; kernel; kernel = kernel->next)
        add_kernel(b, kernel);
}
