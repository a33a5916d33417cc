/* A call reads a few rows of an embedding table, so only those are checked for damage. Checking all
 * of it would cost more time and memory than the rest of a small text model does. */
#include "ir/layout.h"
#include "ops/blocks.h"
#include "ops/element.h"
#include "ops/ops.h"
#include "runtime/program.h"

enum { FEWEST_TABLE_BYTES = 1 << 20 };

/* A large constant whose rows a partition chooses by the elements of one of its inputs. */
typedef struct TableLookup {
    size_t indices; /* that input's id in the whole graph */
    const uint8_t *table;
    int64_t rows, slab_rows; /* a layout may store several rows together, as a slab */
    size_t slab_bytes;
} TableLookup;

static Bytes bytes_of(const Value *constant) {
    return (Bytes){constant->data, layout_bytes(constant->layout, constant)};
}

/* The indices, if a node reads only the rows of this operand that they choose. */
static const Value *row_indices(const Node *node, size_t operand) {
    if (node->op == &op_block_index && operand >= BLOCK_INTEGERS)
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

static bool describe(const Value *table, TableLookup *lookup) {
    const Layout *layout = table->layout;
    size_t bytes = table->data ? bytes_of(table).count : 0;
    if (bytes < FEWEST_TABLE_BYTES || (layout && layout->levels[0].axis != 0))
        return false;
    size_t slabs = (size_t)(layout ? layout->levels[0].size : table->shape[0]);
    *lookup = (TableLookup){
        .table = table->data, .rows = table->shape[0], .slab_rows = 1, .slab_bytes = bytes / slabs};
    for (int i = 1; layout && i < layout->count; i++)
        lookup->slab_rows *= layout->levels[i].axis == 0 ? layout->levels[i].size : 1;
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
            if (!indices || !describe(node->inputs[k], &lookup))
                continue;
            lookup.indices = unit->extract.sources[indices->id];
            if (!ARENA_PUSH(&program->module.arena, unit->lookups, unit->lookup_count, lookup))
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
        image_mark_needed(program->image, (Bytes){state->initial, state_bytes(state)});
        mark_quant(program->image, state->quant);
    }
    return status;
}

Status lookups_check(Image *image, const Unit *unit, const Tensor *tensors) {
    for (size_t k = 0; k < unit->lookup_count; k++) {
        const TableLookup *lookup = &unit->lookups[k];
        const Tensor *indices = &tensors[lookup->indices];
        for (int64_t i = 0, count = ELEMENTS(indices); i < count; i++) {
            int64_t row = load_int(indices->data, indices->dtype, i);
            row += row < 0 ? lookup->rows : 0;
            if (row < 0 || row >= lookup->rows) /* the kernel will say so */
                continue;
            size_t offset = (size_t)(row / lookup->slab_rows) * lookup->slab_bytes;
            TRY(image_check_range(image, (Bytes){lookup->table + offset, lookup->slab_bytes}));
        }
    }
    return NULL;
}
