#include "constants.h"

static bool is_per_row(const GpuPacking *packing) {
    return packing->content == CONTENT_SUMS || packing->content == CONTENT_SCALES;
}

static int64_t part_elements(const GpuPacking *packing, const rush_value *part) {
    if (is_per_row(packing))
        return part->shape[0];
    int64_t span = 1;
    for (int i = 0; i < part->rank; i++)
        span = max_int(span, part->shape[i] * packing->view.strides[i]);
    return span;
}

size_t packing_bytes(const GpuPacking *packing) {
    int64_t count = 0;
    for (int i = 0; i < MAX_SIBLINGS && packing->parts[i]; i++)
        count += part_elements(packing, packing->parts[i]);
    return (size_t)(count * dtype_bytes(packing->dtype));
}

Digest packing_digest(const GpuPacking *packing) {
    Digest sum = {packing->content, packing->dtype};
    for (int i = 0; i < MAX_SIBLINGS && packing->parts[i]; i++)
        sum = digest(sum, &packing->parts[i]->id, sizeof(size_t));
    return digest(sum, &packing->view, sizeof packing->view);
}

/* Elements along the last axis of a constant. */
typedef struct ConstantRun {
    int64_t from, to, length, stride;
    int64_t block, block_length; /* the first one's scale, and how many neighbours share one */
} ConstantRun;

static ConstantRun find_run(const rush_value *constant, const View *view, int64_t from) {
    int last = constant->rank - 1;
    ConstantRun run = {.from = from, .length = 1, .block_length = 1};
    int64_t blocks = 1;
    for (int axis = last; axis >= 0; axis--) {
        int64_t size = constant->shape[axis];
        int64_t shared =
            constant->quant && constant->quant->block[axis] ? constant->quant->block[axis] : size;
        if (axis == last)
            run = (ConstantRun){from, .length = size, view->strides[axis], .block_length = shared};
        run.to += from % size * view->strides[axis];
        run.block += from % size / shared * blocks;
        blocks *= divide_up(size, shared);
        from /= size;
    }
    return run;
}

static void write_run(const GpuPacking *packing, const rush_value *part, const ConstantRun *run,
                      char *to) {
    size_t width = (size_t)dtype_bytes(packing->dtype);
    bool verbatim = packing->content == CONTENT_STORED || packing->dtype == part->dtype;
    const char *from = (const char *)part->data + run->from * dtype_bytes(part->dtype);
    if (verbatim && run->stride == 1) {
        memcpy(to + run->to * width, from, run->length * width);
        return;
    }
    for (int64_t i = 0; i < run->length; i++) {
        int64_t at = run->to + i * run->stride;
        if (verbatim) {
            memcpy(to + at * width, from + i * width, width);
            continue;
        }
        /* Narrowing float32 weights is much of the time to a first result. */
        double real = part->dtype == RUSH_F32
                          ? ((const float *)from)[i]
                          : real_in_block(part, run->from + i, run->block + i / run->block_length);
        host->store(to, packing->dtype, at, real);
    }
}

static void write_rows(const GpuPacking *packing, const rush_value *part, char *to) {
    int64_t length = ELEMENTS(part) / part->shape[0];
    for (int64_t row = 0; row < part->shape[0]; row++) {
        if (packing->content == CONTENT_SCALES)
            ((float *)to)[row] = part->quant->scales[part->quant->count > 1 ? row : 0];
        else
            for (int64_t i = 0; i < length; i++)
                ((int32_t *)to)[row] +=
                    (int32_t)integer_at(part->data, part->dtype, row * length + i);
    }
}

void packing_write(const GpuPacking *packing, void *to) {
    char *cursor = memset(to, 0, packing_bytes(packing));
    for (int i = 0; i < MAX_SIBLINGS && packing->parts[i]; i++) {
        const rush_value *part = packing->parts[i];
        if (is_per_row(packing)) {
            write_rows(packing, part, cursor);
        } else {
            for (int64_t from = 0, count = ELEMENTS(part); from < count;) {
                ConstantRun run = find_run(part, &packing->view, from);
                write_run(packing, part, &run, cursor);
                from += run.length;
            }
        }
        cursor += part_elements(packing, part) * dtype_bytes(packing->dtype);
    }
}
