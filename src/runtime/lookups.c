/* A call reads a few rows of an embedding table, so only those are checked for damage. Checking all
 * of it would cost more time and memory than the rest of a small text model does. */
#include "base/counts.h"
#include "ir/layout.h"
#include "ops/blocks.h"
#include "ops/ops.h"
#include "ops/rotated.h"
#include "runtime/program.h"

enum { FEWEST_TABLE_BYTES = 1 << 20, MOST_RUN_BYTES = 1 << 13 };

/* A large constant whose rows a partition chooses by the elements of one of its inputs. */
typedef struct TableLookup {
    size_t indices; /* that input's id in the whole graph */
    const uint8_t *table;
    int64_t rows, slab_rows; /* a layout may store several rows together, as a slab */
    size_t slab_bytes;
    /* A flag for each run of `1 << run_bits` rows that has been checked. Testing it costs far less
     * than finding the row's blocks, which would take longer than the lookup itself. */
    atomic_bool *checked;
    int run_bits;
} TableLookup;

static Bytes bytes_of(const Value *constant) {
    return (Bytes){constant->data, layout_bytes(constant->layout, constant)};
}

/* The indices, if a node reads only the rows of this operand that they choose. */
static const Value *row_indices(const Node *node, size_t operand) {
    if (node->op == &op_block_index && operand >= BLOCK_INTEGERS)
        return node->inputs[0];
    if (node->op == &op_rotated_index && operand == ROTATED_WEIGHTS)
        return node->inputs[0];
    bool by_rows = node->op == &op_index && operand == 0 && rush_attr_int(node, "axis") == 0;
    return by_rows ? node->inputs[1] : NULL;
}

/* The partition's input that holds every one of these indices, or NULL. */
static const Value *input_behind(const Value *indices) {
    while (indices && indices->producer) {
        const Node *node = indices->producer;
        bool widens = node->op == &op_convert && node->inputs[0]->dtype == RUSH_I32;
        indices = node->op->view || widens ? node->inputs[0] : NULL;
        if (indices && indices->dtype != RUSH_I32 && indices->dtype != RUSH_I64)
            return NULL;
    }
    return indices && !indices->data && !indices->quant ? indices : NULL;
}

static bool describe(const Node *node, const Value *table, TableLookup *lookup) {
    const Layout *layout = table->layout;
    size_t bytes = table->data ? bytes_of(table).count : 0;
    if (bytes < FEWEST_TABLE_BYTES || (layout && layout->levels[0].axis != 0))
        return false;
    size_t slabs = (size_t)(layout ? layout->levels[0].size : table->shape[0]);
    *lookup = (TableLookup){
        .table = table->data, .rows = table->shape[0], .slab_rows = 1, .slab_bytes = bytes / slabs};
    if (node->op == &op_rotated_index) { /* it has a row for each panel */
        lookup->rows = rush_attr_int(node, "columns");
        lookup->slab_rows = ROTATED_PANEL;
    }
    for (int i = 1; layout && i < layout->count; i++)
        lookup->slab_rows *= layout->levels[i].axis == 0 ? layout->levels[i].size : 1;
    while (bytes / (size_t)lookup->rows < (size_t)MOST_RUN_BYTES >> (lookup->run_bits + 1))
        lookup->run_bits++;
    return bytes % slabs == 0;
}

/* Counts in `uses`, for each value of the whole graph, the lookups that read it. */
static Status find_in_unit(rush_program *program, Unit *unit, size_t *uses) {
    const Graph *graph = &unit->extract.graph;
    if (strcmp(unit->backend->name, "cpu") != 0 && strcmp(unit->backend->name, "reference") != 0)
        return NULL;
    for (size_t i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        for (size_t k = 0; k < node->input_count; k++) {
            const Value *indices = input_behind(row_indices(node, k));
            TableLookup lookup;
            if (!indices || !describe(node, node->inputs[k], &lookup))
                continue;
            lookup.indices = unit->extract.sources[indices->id];
            Arena *arena = &program->module.arena;
            lookup.checked = ARENA_NEW(arena, atomic_bool, (lookup.rows >> lookup.run_bits) + 1);
            if (!lookup.checked || !ARENA_PUSH(arena, unit->lookups, unit->lookup_count, lookup))
                return out_of_memory();
            uses[unit->extract.sources[node->inputs[k]->id]]++;
            image_mark_table(program->image, bytes_of(node->inputs[k]));
        }
    }
    return NULL;
}

static void mark_quant(Image *image, const Quant *quant) {
    size_t count = quant ? quant->count : 0;
    if (!count)
        return;
    image_mark_needed(image, (Bytes){(const void *)quant->scales, count * sizeof(float)});
    image_mark_needed(image, (Bytes){(const void *)quant->zero_points, count * sizeof(int32_t)});
}

/* Equal contents are stored once, so a table's bytes may be anything else's too. */
static Status find_in_graph(rush_program *program, const Schedule *schedule, Arena *temporary) {
    const Graph *graph = schedule->graph;
    size_t *uses = ARENA_NEW(temporary, size_t, graph->value_count);
    if (!uses)
        return out_of_memory();
    for (size_t s = 0; s < schedule->segment_count; s++)
        for (size_t u = 0; u < schedule->segments[s].unit_count; u++)
            TRY(find_in_unit(program, &schedule->segments[s].units[u], uses));
    for (size_t i = 0; i < graph->value_count; i++) {
        const Value *value = graph->values[i];
        if (value->data && uses[i] < value->use_count)
            image_mark_needed(program->image, bytes_of(value));
        mark_quant(program->image, value->quant);
    }
    return NULL;
}

Status lookups_find(rush_program *program) {
    Arena temporary = {0};
    Status status = NULL;
    for (size_t i = 0; !status && i < program->schedule_count; i++)
        status = find_in_graph(program, program->schedules[i], &temporary);
    arena_release(&temporary);
    for (size_t i = 0; i < program->module.state_count; i++) {
        const State *state = &program->module.states[i];
        if (state->initial)
            image_mark_needed(program->image, (Bytes){state->initial, state_bytes(state)});
        mark_quant(program->image, state->quant);
    }
    return status;
}

static Status check_run(Image *image, const TableLookup *lookup, int64_t run) {
    int64_t end_row = min_int((run + 1) << lookup->run_bits, lookup->rows);
    size_t first = (size_t)((run << lookup->run_bits) / lookup->slab_rows) * lookup->slab_bytes;
    size_t end = (size_t)divide_up(end_row, lookup->slab_rows) * lookup->slab_bytes;
    TRY(image_check_range(image, (Bytes){lookup->table + first, end - first}));
    atomic_store_explicit(&lookup->checked[run], true, memory_order_relaxed);
    return NULL;
}

static Status check_rows(Image *image, const TableLookup *lookup, const Tensor *indices) {
    const int64_t *wide = indices->dtype == RUSH_I64 ? indices->data : NULL;
    const int32_t *narrow = indices->data;
    const atomic_bool *checked = lookup->checked;
    int64_t rows = lookup->rows;
    int run_bits = lookup->run_bits;
    for (int64_t i = 0, count = ELEMENTS(indices); i < count; i++) {
        int64_t row = wide ? wide[i] : narrow[i];
        row += row < 0 ? rows : 0;
        if ((uint64_t)row < (uint64_t)rows && /* otherwise the kernel will say so */
            !atomic_load_explicit(&checked[row >> run_bits], memory_order_relaxed))
            TRY(check_run(image, lookup, row >> run_bits));
    }
    return NULL;
}

Status lookups_check(Image *image, const Unit *unit, const Tensor *tensors) {
    /* Bytes that the compiler has just made have no blocks to check. */
    for (size_t k = 0; image->blocks && k < unit->lookup_count; k++)
        TRY(check_rows(image, &unit->lookups[k], &tensors[unit->lookups[k].indices]));
    return NULL;
}
