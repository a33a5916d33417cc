#include "import/sizes/size_set.h"

#include "base/table.h"
#include "ops/element.h"

enum { TRIALS = 4, LEAST_TRIAL = 300, TRIAL_SPREAD = 1000 };

typedef struct Trials {
    int64_t at[TRIALS];
} Trials;

/* A symbol is a constant vector, so that an expression folds to its value in every trial. */
static Value *resolve_symbol(void *user, const char *symbol) {
    Builder *b = user;
    Trials *trials = ARENA_NEW(b->arena, Trials, 1);
    for (int i = 0; trials && i < TRIALS; i++)
        trials->at[i] =
            LEAST_TRIAL + (int64_t)(hash_bytes((uint64_t)i, symbol, strlen(symbol)) % TRIAL_SPREAD);
    return build_constant(b, RUSH_I64, (int64_t[]){TRIALS}, 1, trials);
}

static Value *size_in_trials(Builder *b, const json_t *size) {
    if (GET(size, "as_int"))
        return build_int(b, RUSH_I64, json_integer_value(GET(size, "as_int")));
    return number_parse(b, size_expression(size), resolve_symbol, b);
}

/* False if the expression is no integer that varies, or fails in a trial. */
static bool read_trials(Builder *b, const Value *value, Trials *trials) {
    if (rush_status_code(b->status) != RUSH_OUT_OF_MEMORY) {
        rush_status_free(b->status);
        b->status = NULL;
    }
    if (!value || !value->data || value->dtype != RUSH_I64 || value->rank != 1)
        return false;
    memcpy(trials, value->data, sizeof *trials);
    return true;
}

static void add_sizes(SizeSet *set, const json_t *graph, json_t *seen) {
    const char *name;
    json_t *meta, *size, *node, *input;
    size_t i, j;
    json_object_foreach(GET(graph, "tensor_values"), name, meta) {
        json_array_foreach(GET(meta, "sizes"), i, size) {
            const char *text = size_expression(size);
            Trials trials;
            if (json_object_get(seen, text))
                continue;
            if (json_object_set_new(seen, text, json_true()) ||
                (read_trials(&set->b, size_in_trials(&set->b, size), &trials) &&
                 !ARENA_PUSH(&set->arena, set->sizes, set->count, trials)))
                builder_fail(&set->b, out_of_memory());
        }
    }
    json_array_foreach(GET(graph, "nodes"), i, node) {
        json_array_foreach(GET(node, "inputs"), j, input) {
            if (GET(input, "arg", "as_graph"))
                add_sizes(set, GET(input, "arg", "as_graph", "graph"), seen);
        }
    }
}

static bool is_positive_constant(const Trials *x) {
    bool all = x->at[0] > 0;
    for (int i = 1; i < TRIALS; i++)
        all = all && x->at[i] == x->at[0];
    return all;
}

static bool divide(Trials *x, const Trials *by) {
    Trials quotient;
    bool shrinks = false;
    for (int i = 0; i < TRIALS; i++) {
        if (!by->at[i] || x->at[i] == INT64_MIN || x->at[i] % by->at[i])
            return false;
        quotient.at[i] = x->at[i] / by->at[i];
        shrinks = shrinks || (x->at[i] && by->at[i] != 1 && by->at[i] != -1);
    }
    if (shrinks)
        *x = quotient;
    return shrinks;
}

static bool is_product(const SizeSet *set, Trials x) {
    for (size_t i = 0; i < set->count; i++)
        if (memcmp(&x, &set->sizes[i], sizeof x) == 0)
            return true;
    bool divided = false;
    for (size_t i = 0; i < set->count; i++)
        while (divide(&x, &set->sizes[i]))
            divided = true;
    return divided && is_positive_constant(&x);
}

typedef struct Query {
    Builder *b;
    SizeFinder find;
    void *user;
} Query;

static Value *resolve_path(void *user, const char *path) {
    const Query *query = user;
    return size_in_trials(query->b, query->find(query->user, path));
}

Status size_set_has(SizeSet *set, const char *text, SizeFinder find, void *user, bool *has) {
    Builder *b = &set->b;
    if (!set->is_filled) {
        *b = (Builder){.arena = &set->arena, .graph = &set->scratch};
        json_t *seen = json_object();
        add_sizes(set, set->graph, seen);
        json_decref(seen);
        set->is_filled = true;
    }
    Trials trials;
    Value *value = number_parse(b, text, resolve_path, &(Query){b, find, user});
    *has = read_trials(b, value, &trials) && is_product(set, trials);
    Status status = b->status;
    b->status = NULL;
    return status;
}

void size_set_release(SizeSet *set) {
    arena_release(&set->arena);
}
