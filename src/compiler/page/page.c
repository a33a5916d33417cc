/* `explain --html`: the other reports as data, inside a page that draws them. */
#include "base/options.h"
#include "compiler/page/memory_plan.h"
#include "runtime/runtime.h"

extern const char page_markup[], page_script[]; /* page.html and page.js */

/* Inside a script element, only `<` can end the data early. */
static void add_data(Text *page, const char *id, const char *json) {
    text_add(page, "<script type=\"application/json\" id=\"%s-data\">", id);
    for (size_t length; *json; json += length) {
        length = *json == '<' ? 1 : strcspn(json, "<");
        if (*json == '<')
            text_add(page, "\\u003c");
        else
            text_add_bytes(page, json, length);
    }
    text_add(page, "</script>\n");
}

static Status survey(rush_context *context, const rush_trial *given, Arena *arena,
                     json_t *findings) {
    Trial trial;
    TRY(trial_open(context, given, arena, &trial));
    TRY(rush_state_reset(context));
    return find_memory_plan(&trial, findings);
}

static Status add_report(Text *page, const char *id, Status status, char **report) {
    if (!status)
        add_data(page, id, *report);
    rush_report_free(*report);
    *report = NULL;
    return status;
}

static Status add_measurements(Text *page, rush_context *context, const rush_trial *trial) {
    char *report = NULL;
    Arena arena = {0};
    json_t *findings = json_object();
    Status status = survey(context, trial, &arena, findings);
    arena_release(&arena);
    TRY(add_report(page, "memory", report_finish(status, findings, RUSH_JSON, NULL, &report),
                   &report));
    TRY(add_report(page, "bench", rush_bench(context, trial, RUSH_JSON, &report), &report));
    if (!trial->float_program)
        return NULL;
    bool agrees;
    TRY(rush_state_reset(context));
    return add_report(page, "compare", rush_compare(context, trial, RUSH_JSON, &report, &agrees),
                      &report);
}

/* A model that cannot run here, for want of its device, still has its graph and refusals. */
static Status add_failure(Text *page, Status failure) {
    rush_code code = rush_status_code(failure);
    if (code != RUSH_SYSTEM && code != RUSH_UNSUPPORTED)
        return failure;
    json_t *findings = json_pack("{so}", "message", json_string(rush_status_message(failure)));
    rush_status_free(failure);
    char *report = NULL;
    return add_report(page, "failure", report_finish(NULL, findings, RUSH_JSON, NULL, &report),
                      &report);
}

static Status write_page(Text *page, rush_context *context, const rush_trial *given) {
    rush_trial trial;
    TRY(OPTIONS_READ(rush_trial, &trial, given));
    trial.profile = true;
    trial.expected_count = 0;
    char *report = NULL;
    text_add_bytes(page, page_markup, strlen(page_markup));
    const rush_program *program = context_program(context);
    const Method *method;
    TRY(program_find_call(program, trial.method, trial.inputs, trial.input_count, &method));
    TRY(add_report(page, "explain", explain_sizes(program, method, 1, RUSH_JSON, &report),
                   &report));
    TRY(add_failure(page, add_measurements(page, context, &trial)));
    text_add(page, "<script>\n%s</script>\n", page_script);
    return NULL;
}

Status rush_explain_html(rush_context *context, const rush_trial *trial, char **report) {
    Text page = {0};
    Status status = write_page(&page, context, trial);
    *report = text_finish(&page);
    if (status) {
        rush_report_free(*report);
        *report = NULL;
    }
    return status || *report ? status : out_of_memory();
}
