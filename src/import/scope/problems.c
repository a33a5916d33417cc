#include "import/scope/problems.h"

enum { MAX_LISTED = 200 };

typedef struct Problem {
    const Origin *origin;
    const char *reason;
    size_t repeats;
} Problem;

Status problems_add(Problems *problems, Arena *arena, const Origin *origin, Status reason) {
    if (rush_status_code(reason) == RUSH_OUT_OF_MEMORY)
        return reason;
    Problem problem = {origin, arena_format(arena, "%s", rush_status_message(reason)), 0};
    rush_status_free(reason);
    if (!problem.reason)
        return out_of_memory();
    problems->node_count++;
    for (size_t i = 0; i < problems->count; i++) {
        Problem *earlier = &problems->list[i];
        if (strcmp(earlier->origin->op, origin->op) == 0 &&
            strcmp(earlier->origin->source, origin->source) == 0 &&
            strcmp(earlier->reason, problem.reason) == 0) {
            earlier->repeats++;
            return NULL;
        }
    }
    if (problems->count < MAX_LISTED &&
        !ARENA_PUSH(arena, problems->list, problems->count, problem))
        return out_of_memory();
    return NULL;
}

static void print_problem(Text *text, const Problem *problem, int op_width) {
    const Origin *origin = problem->origin;
    text_add(text, "  %-*s  in %s", op_width, origin->op,
             *origin->module ? origin->module : "the model");
    if (*origin->source)
        text_add(text, " (%s)", origin->source);
    if (problem->repeats)
        text_add(text, " and %zu more", problem->repeats);
    text_add(text, ": %s\n", problem->reason);
}

Status problems_report(const Problems *problems, const char *archive_name) {
    if (!problems->node_count)
        return NULL;
    size_t op_width = 0, listed = 0;
    for (size_t i = 0; i < problems->count; i++) {
        size_t width = strlen(problems->list[i].origin->op);
        op_width = width > op_width && width < 64 ? width : op_width;
        listed += 1 + problems->list[i].repeats;
    }
    Text text = {0};
    text_add(&text, "%zu operator%s in %s cannot run\n", problems->node_count,
             problems->node_count == 1 ? "" : "s", archive_name);
    for (size_t i = 0; i < problems->count; i++)
        print_problem(&text, &problems->list[i], (int)op_width);
    if (listed < problems->node_count)
        text_add(&text, "  and %zu others\n", problems->node_count - listed);
    text_add(&text, "help: `rushlight ops` lists what is supported; "
                    "docs/custom-ops.md shows how to add one");
    char *report = text_finish(&text);
    Status status = report ? fail(RUSH_UNSUPPORTED, "%s", report) : out_of_memory();
    memory_release(report);
    return status;
}
