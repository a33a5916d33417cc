/* cuBLASLt's matrices are column-major, so it is asked for the transposed product. */
#include "device/library.h"

#include <cublasLt.h>

enum { MAX_RANKED = 8 };

typedef struct Matmul {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t weights, input, output;
    cublasLtMatmulAlgo_t algorithm;
} Matmul;

static Status blas_status(cublasStatus_t result) {
    if (result == CUBLAS_STATUS_SUCCESS)
        return NULL;
    return fail(result == CUBLAS_STATUS_ALLOC_FAILED ? RUSH_OUT_OF_MEMORY : RUSH_SYSTEM,
                "cuBLASLt failed: %s", cublasLtGetStatusString(result));
}
#define BLAS(call) TRY(blas_status(call))
#define SET(setter, object, name, Type, value)                                                     \
    BLAS(setter(object, name, &(Type){value}, sizeof(Type)))

/* A stack of row-major matrices, or of their transposes. */
typedef struct Matrices {
    int64_t rows, columns, pitch, step;
    bool transposed;
} Matrices;

static Matrices matrices_of(const rush_value *value, const View *view) {
    int last = value->rank - 1;
    Matrices stack = {value->shape[last - 1], value->shape[last], .pitch = view->strides[last - 1]};
    axes_collapse(value, view, last - 1, &stack.step);
    if (view->strides[last] == 1 && stack.pitch >= stack.columns)
        return stack;
    return (Matrices){stack.columns, stack.rows, view->strides[last], stack.step, true};
}

static Status describe_stack(cublasLtMatrixLayout_t layout, const GpuProduct *product,
                             Matrices stack) {
    cudaDataType type = product->dtype == RUSH_F16    ? CUDA_R_16F
                        : product->dtype == RUSH_BF16 ? CUDA_R_16BF
                                                      : CUDA_R_32F;
    BLAS(cublasLtMatrixLayoutInit(layout, type, (uint64_t)stack.columns, (uint64_t)stack.rows,
                                  max_int(stack.pitch, stack.columns)));
    SET(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t,
        (int32_t)product->batch);
    SET(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
        int64_t, stack.step);
    return NULL;
}

/* In bytes, of every matrix of the stack. */
static uint32_t alignment_of(const GpuPlace *place, Matrices stack) {
    int64_t offsets = (place->view.offset | stack.pitch | stack.step) * dtype_bytes(place->dtype);
    offsets |= 256;
    return (uint32_t)(offsets & -offsets);
}

static Status describe(const LibraryCall *call, Matmul *matmul, cublasLtMatmulPreference_t wishes) {
    const GpuProduct *product = call->product;
    const rush_value *x = call->node->inputs[0];
    const GpuPlace *places = call->places;
    Matrices input = {product->m, product->k, .pitch = product->k};
    Matrices weights = {product->n, product->k, product->k, .transposed = true};
    Matrices output = {product->m, product->n, product->n, .step = product->m * product->n};
    if (product->kind == PRODUCT_LINEAR)
        axes_collapse(x, &places[CALL_INPUT].view, x->rank - 1, &input.pitch);
    if (product->kind == PRODUCT_BATCHED) {
        input = matrices_of(x, &places[CALL_INPUT].view);
        weights = matrices_of(call->node->inputs[1], &places[CALL_WEIGHTS].view);
        weights.transposed ^= rush_attr_int(call->node, "transpose_b") != 0;
    }
    TRY(describe_stack(&matmul->input, product, input));
    TRY(describe_stack(&matmul->weights, product, weights));
    TRY(describe_stack(&matmul->output, product, output));

    /* CUBLAS_COMPUTE_32F keeps float32 off the tensor cores, which would round it to TF32. */
    cublasLtMatmulDesc_t operation = &matmul->operation;
    BLAS(cublasLtMatmulDescInit(operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    SET(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSA, int32_t,
        weights.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    SET(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSB, int32_t,
        input.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    SET(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t,
        places[CALL_BIAS].buffer
            ? (call->relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS)
            : (call->relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT));

    BLAS(cublasLtMatmulPreferenceInit(wishes));
    SET(cublasLtMatmulPreferenceSetAttribute, wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
        uint64_t, WORKSPACE_BYTES);
    SET(cublasLtMatmulPreferenceSetAttribute, wishes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
        uint32_t, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    SET(cublasLtMatmulPreferenceSetAttribute, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
        uint32_t, alignment_of(&places[CALL_WEIGHTS], weights));
    SET(cublasLtMatmulPreferenceSetAttribute, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        uint32_t, alignment_of(&places[CALL_INPUT], input));
    SET(cublasLtMatmulPreferenceSetAttribute, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
        uint32_t, alignment_of(&places[CALL_OUTPUT], output));
    SET(cublasLtMatmulPreferenceSetAttribute, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
        uint32_t, alignment_of(&places[CALL_OUTPUT], output));
    return NULL;
}

static Status blas_prepare(GpuSession *session, const LibraryCall *call, int rank,
                           void **prepared) {
    const GpuProduct *product = call->product;
    if (max_int(max_int(product->m, product->n), max_int(product->k, product->batch)) > INT32_MAX)
        return NULL;
    if (!session->blas) {
        cublasLtHandle_t handle;
        BLAS(cublasLtCreate(&handle));
        session->blas = handle;
    }
    Matmul matmul;
    cublasLtMatmulPreferenceOpaque_t wishes;
    TRY(describe(call, &matmul, &wishes));
    cublasLtMatmulHeuristicResult_t ranked[MAX_RANKED];
    int count = 0;
    if (cublasLtMatmulAlgoGetHeuristic(session->blas, &matmul.operation, &matmul.weights,
                                       &matmul.input, &matmul.output, &matmul.output, &wishes,
                                       MAX_RANKED, ranked, &count) != CUBLAS_STATUS_SUCCESS ||
        rank >= count)
        return NULL;
    matmul.algorithm = ranked[rank].algo;
    if (!(*prepared = memory_allocate(sizeof matmul)))
        return out_of_memory();
    memcpy(*prepared, &matmul, sizeof matmul);
    return NULL;
}

static Status blas_run(GpuSession *session, const LibraryCall *call, void *prepared) {
    Matmul *matmul = prepared;
    const GpuPlace *places = call->places;
    if (places[CALL_BIAS].buffer)
        SET(cublasLtMatmulDescSetAttribute, &matmul->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
            void *, place_address(&places[CALL_BIAS]));
    float one = 1, beta = places[CALL_RESIDUAL].buffer != NULL;
    return blas_status(cublasLtMatmul(
        session->blas, &matmul->operation, &one, place_address(&places[CALL_WEIGHTS]),
        &matmul->weights, place_address(&places[CALL_INPUT]), &matmul->input, &beta,
        place_address(&places[beta ? CALL_RESIDUAL : CALL_OUTPUT]), &matmul->output,
        place_address(&places[CALL_OUTPUT]), &matmul->output, &matmul->algorithm,
        session->workspace.data, WORKSPACE_BYTES, session->stream));
}

static int64_t blas_version(void) {
    return (int64_t)cublasLtGetVersion();
}

static void blas_close(GpuSession *session) {
    if (session->blas)
        cublasLtDestroy(session->blas);
}

const ProductLibrary library_blas = {"cublaslt", blas_version,   blas_prepare,
                                     blas_run,   memory_release, blas_close};
