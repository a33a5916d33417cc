/* Lays a plan's buffers out in the call's scratch memory. */
#include "backends/cpu/plan/planner.h"
#include "base/placement.h"

enum { GAP_BYTES = POISONING ? MEMORY_ALIGNMENT : 0 };

/* Holds one buffer after another, each in its middle. */
typedef struct BufferSlot {
    size_t bytes, busy_until, offset;
} BufferSlot;

static size_t distance(size_t a, size_t b) {
    return a > b ? a - b : b - a;
}

/* The free slot whose size is nearest to the buffer's, or `count` if all are busy. */
static size_t choose_slot(const BufferSlot *slots, size_t count, const rush_buffer *buffer) {
    size_t best = count;
    for (size_t i = 0; i < count; i++)
        if (slots[i].busy_until < buffer->first &&
            (best == count ||
             distance(slots[i].bytes, buffer->bytes) < distance(slots[best].bytes, buffer->bytes)))
            best = i;
    return best;
}

/* Writing to a line that another core holds takes several times as long. Threads write a buffer in
 * even shares, so where the buffers that reuse some memory have one center, and like sizes, lines
 * mostly stay with one core. That is worth about as much memory as the cores' own caches hold,
 * above the tight placement that the buffers come with. They are in order of their first use. */
static Status center_in_slots(Planner *p, rush_buffer *buffers, size_t count, size_t *total) {
    const size_t most = *total + (size_t)p->threads * plan_processor(p)->l2_bytes;
    BufferSlot *slots = ARENA_NEW(&p->arena, BufferSlot, count);
    size_t *chosen = ARENA_NEW(&p->arena, size_t, count), slot_count = 0, bytes = 0;
    if (!slots || !chosen)
        return out_of_memory();
    for (size_t i = 0; i < count; i++) {
        chosen[i] = choose_slot(slots, slot_count, &buffers[i]);
        slot_count += chosen[i] == slot_count;
        BufferSlot *slot = &slots[chosen[i]];
        slot->busy_until = buffers[i].last;
        if (buffers[i].bytes > slot->bytes)
            slot->bytes = buffers[i].bytes;
    }
    for (size_t i = 0; i < slot_count; i++) {
        slots[i].offset = bytes;
        bytes += align_up(slots[i].bytes, MEMORY_ALIGNMENT) + GAP_BYTES;
        if (bytes > most)
            return NULL;
    }
    for (size_t i = 0; i < count; i++) {
        const BufferSlot *slot = &slots[chosen[i]];
        size_t margin = (slot->bytes - buffers[i].bytes) / 2;
        buffers[i].offset = slot->offset + margin - margin % MEMORY_ALIGNMENT;
    }
    *total = bytes;
    return NULL;
}

/* Settles each plan_may_share. A buffer that takes another's memory lengthens that one's life. */
static void share_buffers(StepPlan *plan) {
    for (size_t i = 0; i < plan->buffer_count; i++) {
        PlannedBuffer *output = &plan->buffers[i], *input = &plan->buffers[output->over];
        if (output->kind != BUFFER_SCRATCH || input->kind != BUFFER_SCRATCH ||
            input->scratch.first == output->scratch.first ||
            input->scratch.last != output->scratch.first || input->last_uses != 1 ||
            input->scratch.bytes != output->scratch.bytes) {
            output->over = 0;
            continue;
        }
        output->over = input->over ? input->over : output->over;
        plan->buffers[output->over].scratch.last = output->scratch.last;
    }
}

static bool has_own_memory(const PlannedBuffer *buffer) {
    return buffer->kind == BUFFER_SCRATCH && !buffer->over;
}

Status planner_place_buffers(Planner *p) {
    StepPlan *plan = p->plan;
    rush_buffer *requests = ARENA_NEW(&p->arena, rush_buffer, plan->buffer_count);
    plan->addresses = ARENA_NEW(&plan->arena, char *, plan->buffer_count);
    if (!requests || !plan->addresses)
        return out_of_memory();
    share_buffers(plan);
    size_t count = 0;
    for (size_t i = 0; i < plan->buffer_count; i++)
        if (has_own_memory(&plan->buffers[i]))
            requests[count++] = plan->buffers[i].scratch;
    TRY(place_buffers(requests, count, &plan->buffer_bytes));
    if (p->threads > 1)
        TRY(center_in_slots(p, requests, count, &plan->buffer_bytes));
    for (size_t i = 0; i < plan->buffer_count; i++) {
        PlannedBuffer *buffer = &plan->buffers[i];
        if (buffer->kind == BUFFER_SCRATCH)
            buffer->scratch = buffer->over ? plan->buffers[buffer->over].scratch : *requests++;
    }
    plan->thread_bytes += GAP_BYTES;
    plan->scratch_bytes =
        request_of(plan->buffer_bytes + (uint64_t)p->threads * plan->thread_bytes);
    return NULL;
}
