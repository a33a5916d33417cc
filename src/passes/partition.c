/* Gives each node to the first backend that takes it, then orders the nodes so that each backend's
 * form runs that are as long as possible. A run in a topological order can be part of no cycle. */
#include "base/options.h"
#include "base/os/path.h"
#include "passes/passes.h"
#include "rewrite/angles.h"
#include "rewrite/masks.h"
#include "rewrite/ranges.h"

#include <stdio.h>

/* With fewer nodes, none of them heavy, a costly boundary is not paid for. */
enum { FEWEST_WORTHWHILE = 8 };
enum { LARGE_TABLE_BYTES = 1 << 20 };
#define RUNTIME SIZE_MAX /* the rank of a node that no backend runs */
#define NO_ROUND SIZE_MAX

bool glob_matches(const char *glob, const Node *node) {
    char inside[512];
    snprintf(inside, sizeof inside, "%s.*", glob);
    const Origin *origin = node->origin;
    return wildcards_match(glob, origin->op) || wildcards_match(inside, origin->op) ||
           wildcards_match(glob, origin->module) || wildcards_match(inside, origin->module) ||
           wildcards_match(glob, origin->node);
}

/* By their texts, since a veto's origin has been through a file. */
static const char *veto_of(const Placement *placement, const char *backend, const Origin *origin) {
    for (size_t i = 0; i < placement->veto_count; i++) {
        const Refusal *veto = &placement->vetoes[i];
        if (strcmp(veto->origin->node, origin->node) == 0 &&
            strcmp(veto->origin->op, origin->op) == 0 &&
            strcmp(veto->origin->module, origin->module) == 0 &&
            strcmp(veto->backend, backend) == 0)
            return veto->reason;
    }
    return NULL;
}

/* A `source` of NULL stands for any input. */
static bool is_view_of(const Value *value, const Value *source) {
    while (value != source && value->producer && value->producer->op->view)
        value = value->producer->inputs[0];
    return source ? value == source : !value->producer;
}

/* True of a large embedding of the model's own input, for a vendor's compiler, which embeds the
 * constants that it is given. */
static bool copies_table(const Placement *placement, const rush_backend *backend,
                         const Node *node) {
    return backend->flags & RUSH_OPAQUE && !placement->no_fallback && node->op == &op_index &&
           node->input_count == 2 && node->inputs[0]->data &&
           BYTES(node->inputs[0]) >= LARGE_TABLE_BYTES && is_view_of(node->inputs[1], NULL);
}

bool placement_accepts(const Placement *placement, size_t rank, const Node *node,
                       char reason[REASON_BYTES]) {
    bool excluded = false;
    for (size_t i = 0; rank < placement->named && i < list_length(placement->exclude); i++) {
        if (!glob_matches(placement->exclude[i], node))
            continue;
        snprintf(reason, REASON_BYTES, "excluded by `%s`", placement->exclude[i]);
        excluded = placement->exclude_matched[i] = true;
    }
    if (excluded && rank + 1 < placement->count)
        return false;
    const rush_backend *backend = placement->backends[rank];
    const rush_settings *settings = &placement->module->settings;
    reason[0] = '\0';
    if (!backend->accept(node, settings, reason, REASON_BYTES) ||
        (backend->admit && !backend->admit(node, settings, reason, REASON_BYTES)))
        return false;
    const char *objection = backend->flags & RUSH_NARROWS_INT64 ? needs_64_bits(node) : NULL;
    if (!objection && copies_table(placement, backend, node))
        objection = "a lookup saves no time there, and its table would be stored twice";
    if (!objection)
        objection = veto_of(placement, backend->name, node->origin);
    if (objection)
        snprintf(reason, REASON_BYTES, "%s", objection);
    return !objection;
}

typedef struct Choice {
    const Node *node;
    size_t rank;
} Choice;

typedef struct Partitioner {
    Arena arena;
    const Placement *placement;
    Graph *graph;
    const bool *angles; /* NULL, or see find_angles */
    Choice *choices;
    size_t choice_count;
    size_t *ranks, *rounds; /* by the index that each node came with */
    size_t *next_round;     /* by round and rank: that backend's first round from then on */
    size_t *starts;         /* by round: its place in the order */
    Node **by_turn, **order;
} Partitioner;

/* True if the node only carries floats, or a state's bare integers, between the graph's edge and
 * its quantized values. */
static bool converts_at_edge(const Graph *graph, const Node *node) {
    if (!node->op->view && node->op != &op_convert)
        return false;
    const Value *x = node->inputs[0], *y = node->outputs[0];
    if (!node->op->view && !x->quant == !y->quant)
        return false;
    bool relabels = node->op == &op_reinterpret, leaves = false;
    for (size_t i = 0; (relabels ? !y->quant : y->dtype == RUSH_F32) && i < graph->output_count;
         i++)
        leaves = leaves || is_view_of(graph->outputs[i], y);
    return leaves || ((relabels ? !x->quant : x->dtype == RUSH_F32) && is_view_of(x, NULL));
}

/* Records why the backend at `*rank` does not take the node, and moves on to the next. */
static Status refuse(const Partitioner *p, const Node *node, const char *reason, size_t *rank) {
    Module *module = p->placement->module;
    const rush_backend *backend = p->placement->backends[(*rank)++];
    bool excused = backend->flags & RUSH_INTEGERS_ONLY && converts_at_edge(p->graph, node);
    const char *remark = excused ? " (usual at the model's edge)" : "";
    Refusal refusal = {node->origin, backend->name,
                       arena_format(&module->arena, "%s%s", reason, remark), excused};
    bool added = refusal.reason &&
                 ARENA_PUSH(&module->arena, module->refusals, module->refusal_count, refusal);
    return added ? NULL : out_of_memory();
}

/* Goes down the list of backends until one takes the node, or else its `wide` form if it has one.
 */
static Status settle(const Partitioner *p, const Node *node, const Node *wide, size_t *rank) {
    char reason[REASON_BYTES];
    while (!placement_accepts(p->placement, *rank, node, reason) &&
           !(wide && accepts_wide(p->placement, *rank, node, wide)))
        TRY(refuse(p, node, reason, rank));
    return NULL;
}

static Status remember(Partitioner *p, const Node *node, size_t rank) {
    Choice choice = {node, rank};
    return ARENA_PUSH(&p->arena, p->choices, p->choice_count, choice) ? NULL : out_of_memory();
}

/* The nodes that widening makes start at the backend that asked for it, since a better one's
 * quarrel is with the node as the model has it. */
static Status choose(Partitioner *p, Rewriter *r, const Node *node, bool *kept) {
    if (node_is_size(node) || (node->op->flags & OP_DYNAMIC))
        return remember(p, node, RUNTIME);
    const Node *wide = wide_form(r, node);
    size_t rank = 0, first_new = p->graph->node_count;
    if (p->angles && node->output_count && p->angles[node->outputs[0]->id])
        TRY(refuse(p, node, "float16 would blur the angles of later positions", &rank));
    TRY(settle(p, node, wide, &rank));
    char unused[REASON_BYTES];
    *kept = !wide || placement_accepts(p->placement, rank, node, unused);
    if (*kept)
        return remember(p, node, rank);
    widen_node(r, node);
    for (size_t i = first_new; i < p->graph->node_count && !r->builder.status; i++) {
        size_t own = rank;
        TRY(settle(p, p->graph->nodes[i], NULL, &own));
        TRY(remember(p, p->graph->nodes[i], own));
    }
    return NULL;
}

static bool choose_backend(Rewriter *r, Node *node) {
    bool kept = true;
    builder_fail(&r->builder, choose(r->user, r, node, &kept));
    return kept;
}

static size_t round_of_operands(const Partitioner *p, const Node *node) {
    size_t latest = 0;
    for (Operands it = {.node = node}; next_operand(&it);)
        if ((*it.slot)->producer && p->rounds[(*it.slot)->producer->index] > latest)
            latest = p->rounds[(*it.slot)->producer->index];
    return latest;
}

/* Nodes of one round keep their order. No round is past the number of nodes. */
static void sort_by_round(const Partitioner *p, Node *const *nodes, Node **sorted) {
    size_t count = p->graph->node_count;
    memset(p->starts, 0, (count + 2) * sizeof *p->starts);
    for (size_t i = 0; i < count; i++)
        p->starts[p->rounds[i] + 1]++;
    for (size_t round = 0; round < count; round++)
        p->starts[round + 1] += p->starts[round];
    for (size_t i = 0; i < count; i++)
        sorted[p->starts[p->rounds[nodes[i]->index]]++] = nodes[i];
}

/* The host does all that it can, then the costly backends all that they can, and so on in turns. */
static void take_turns(const Partitioner *p) {
    for (size_t i = 0; i < p->graph->node_count; i++) {
        const Node *node = p->graph->nodes[i];
        bool costly = p->ranks[i] != RUNTIME &&
                      p->placement->backends[p->ranks[i]]->flags & RUSH_COSTLY_BOUNDARY;
        size_t ready = round_of_operands(p, node);
        p->rounds[i] = ready + (!node_is_size(node) && ready % 2 != costly);
    }
    sort_by_round(p, p->graph->nodes, p->by_turn);
}

/* Each node joins the first round of its backend that comes late enough, or else begins one. Size
 * nodes join any, and a dynamic node none. */
static void order_nodes(const Partitioner *p) {
    take_turns(p);
    size_t backends = p->placement->count, count = 0;
    for (size_t i = 0; i < p->graph->node_count * backends; i++)
        p->next_round[i] = NO_ROUND;
    for (size_t i = 0; i < p->graph->node_count; i++) {
        const Node *node = p->by_turn[i];
        size_t rank = p->ranks[node->index], round = round_of_operands(p, node);
        if (!node_is_size(node))
            round = rank == RUNTIME ? NO_ROUND : p->next_round[round * backends + rank];
        p->rounds[node->index] = round < count ? round : count++;
        for (size_t r = count; round == NO_ROUND && rank != RUNTIME && r-- > 0;) {
            if (p->next_round[r * backends + rank] != NO_ROUND)
                break;
            p->next_round[r * backends + rank] = count - 1;
        }
    }
    sort_by_round(p, p->by_turn, p->order);
}

/* The next run of one backend's nodes in the order, at or after `*end`. */
static bool next_run(const Partitioner *p, size_t *first, size_t *end) {
    size_t count = p->graph->node_count;
    *first = *end;
    while (*first < count && p->ranks[p->order[*first]->index] == RUNTIME)
        ++*first;
    for (size_t i = *first; i < count; i++) {
        if (p->ranks[p->order[i]->index] == p->ranks[p->order[*first]->index])
            *end = i + 1;
        else if (!node_is_size(p->order[i]))
            break;
    }
    return *first < count;
}

static bool is_worthwhile(const Partitioner *p, size_t first, size_t end) {
    const rush_backend *backend = p->placement->backends[p->ranks[p->order[first]->index]];
    size_t working = 0;
    for (size_t i = first; i < end; i++) {
        const Op *op = p->order[i]->op;
        working +=
            op->flags & OP_HEAVY ? FEWEST_WORTHWHILE : !op->view && !node_is_size(p->order[i]);
    }
    return working >= FEWEST_WORTHWHILE || !(backend->flags & RUSH_COSTLY_BOUNDARY);
}

static bool only_converts(const Partitioner *p, size_t first, size_t end) {
    while (first < end && converts_at_edge(p->graph, p->order[first]))
        first++;
    return first == end;
}

/* A graph that one backend takes whole has no boundary but its own. */
static Status drop_small_runs(const Partitioner *p, bool *dropped) {
    size_t first, end = 0, runs = 0;
    while (next_run(p, &first, &end))
        runs += !only_converts(p, first, end);
    *dropped = false;
    for (end = 0; runs > 1 && !p->placement->no_fallback && next_run(p, &first, &end);) {
        if (is_worthwhile(p, first, end))
            continue;
        *dropped = true;
        for (size_t i = first; i < end; i++) {
            if (node_is_size(p->order[i]))
                continue;
            size_t *rank = &p->ranks[p->order[i]->index];
            TRY(refuse(p, p->order[i], "its partition is too small to pay for its boundary", rank));
            TRY(settle(p, p->order[i], NULL, rank));
        }
    }
    return NULL;
}

static bool allocate_tables(Partitioner *p) {
    size_t count = p->graph->node_count;
    p->ranks = ARENA_NEW(&p->arena, size_t, count);
    p->rounds = ARENA_NEW(&p->arena, size_t, count);
    p->next_round = ARENA_NEW(&p->arena, size_t, count * p->placement->count);
    p->starts = ARENA_NEW(&p->arena, size_t, count + 2);
    p->by_turn = ARENA_NEW(&p->arena, Node *, count);
    p->order = ARENA_NEW(&p->arena, Node *, count);
    return p->ranks && p->rounds && p->next_round && p->starts && p->by_turn && p->order;
}

static Status partition(Partitioner *p) {
    Graph *graph = p->graph;
    Module *module = p->placement->module;
    tag_masks(graph);
    if (p->placement->backends[0]->flags & RUSH_NARROWS_FLOATS && !p->placement->no_fallback &&
        module->settings.precision == RUSH_F16 && !(p->angles = find_angles(&p->arena, graph)))
        return out_of_memory();
    TRY(rewrite(&module->arena, graph, choose_backend, p));
    if (!allocate_tables(p))
        return out_of_memory();
    /* The walk keeps the order, but drops the casts of results that nothing reads. */
    for (size_t i = 0, kept = 0; kept < graph->node_count; i++)
        if (p->choices[i].node == graph->nodes[kept])
            p->ranks[kept++] = p->choices[i].rank;
    for (bool dropped = true; dropped;) {
        order_nodes(p);
        TRY(drop_small_runs(p, &dropped));
    }
    for (size_t first, end = 0; next_run(p, &first, &end);) {
        const char *backend = p->placement->backends[p->ranks[p->order[first]->index]]->name;
        Partition run = {.graph = graph, .first = first, .end = end, .backend = backend};
        if (!ARENA_PUSH(&module->arena, module->partitions, module->partition_count, run))
            return out_of_memory();
    }
    for (size_t i = 0; i < graph->node_count; i++)
        graph->nodes[i] = p->order[i];
    graph_refresh(graph);
    return NULL;
}

Status partition_graph(const Placement *placement, Graph *graph) {
    Partitioner p = {.placement = placement, .graph = graph};
    Status status = partition(&p);
    arena_release(&p.arena);
    return status;
}
