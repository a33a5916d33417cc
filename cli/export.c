/* `rushlight export` is done by the Python package, which takes its keywords as JSON. */
#include "commands.h"

#include "base/os/library.h"
#include "base/os/path.h"
#include "base/os/process.h"
#include "protect.h"

#include <jansson.h>

#define NEEDS_PYTHON                                                                               \
    "help: pip install 'rushlight[export]', or set RUSHLIGHT_PYTHON to a Python that has it"

static const char script[] =
    "import importlib.util, sys\n"
    "if not importlib.util.find_spec('rushlight'):\n"
    "    sys.exit(f'error: {sys.executable} does not have the package rushlight\\n{sys.argv[2]}')\n"
    "from rushlight._export.command import main\n"
    "main(sys.argv[1])";

/* That of the environment which this program was installed in, if it was. */
static const char *find_python(Arena *arena) {
    const char *chosen = environment_get(arena, "RUSHLIGHT_PYTHON"), *own = library_path_of(script);
    if (chosen || !own || !strrchr(own, '/'))
        return chosen ? chosen : PYTHON_COMMAND;
    rush_status_free(path_resolve(own, arena, &own));
    int length = (int)(strrchr(own, '/') - own);
    const char *mark = arena_format(arena, "%.*s/../pyvenv.cfg", length, own);
    const char *beside = arena_format(arena, "%.*s/" PYTHON_FILE, length, own);
    return mark && beside && path_exists(mark) ? beside : PYTHON_COMMAND;
}

static json_t *list_of(List list) {
    json_t *array = json_array();
    for (size_t i = 0; array && i < list.count; i++)
        if (json_array_append_new(array, json_string(list.items[i])) != 0) {
            json_decref(array);
            return NULL;
        }
    return array;
}

static const char *short_name(rush_dtype dtype) {
    return dtype == RUSH_F32    ? "f32"
           : dtype == RUSH_BF16 ? "bf16"
           : dtype == RUSH_F16  ? "f16"
           : dtype == RUSH_I8   ? "int8"
                                : NULL;
}

static json_t *keywords_of(const Options *o) {
    return json_pack("{ss ss ss ss? sI sb so ss? so so sb so ss? ss? ss? ss? so sf si so so sI}",
                     "version", rush_version(), "model", o->operands[0], "output", o->output,
                     "task", o->task, "context", (json_int_t)o->context.whole, "trust_remote_code",
                     o->trust_remote_code, "backend", list_of(o->backends), "target", o->target,
                     "backend_option", list_of(o->backend_options), "exclude", list_of(o->exclude),
                     "no_fallback", o->no_fallback, "shape", list_of(o->shapes), "precision",
                     short_name(o->precision), "quantize", o->quantize, "kv_cache",
                     short_name(o->kv_cache), "calibration", o->calibration, "keep_float",
                     list_of(o->keep_float), "min_snr", o->min_snr, "threads", o->threads, "plugin",
                     list_of(o->plugins), "attach", list_of(o->attachments), "max_memory",
                     (json_int_t)o->max_memory);
}

static Status write_keywords(Job *job, const char **text) {
    json_t *keywords = keywords_of(&job->options);
    if (!keywords)
        return misuse(job, fail(RUSH_INVALID_ARGUMENT, "the arguments of `export` must be UTF-8"));
    size_t length = json_dumpb(keywords, NULL, 0, JSON_ENSURE_ASCII);
    char *chars = ARENA_NEW(&job->arena, char, length + 1);
    bool written = chars && json_dumpb(keywords, chars, length, JSON_ENSURE_ASCII);
    json_decref(keywords);
    *text = chars;
    return written ? NULL : out_of_memory();
}

Status command_export(Job *job) {
    const char *output = job->options.output, *keywords = NULL;
    if (!output || strcmp(output, PATH_STANDARD_OUTPUT) == 0)
        return misuse(job,
                      fail(RUSH_INVALID_ARGUMENT, "-o MODEL.rush is missing; it must be a file"));
    TRY(protect_operands(job));
    TRY(write_keywords(job, &keywords));
    const char *arguments[] = {
        find_python(&job->arena), "-P", "-u", "-c", script, keywords, NEEDS_PYTHON, NULL};
    Text trouble = {0};
    bool succeeded;
    Status status = process_run(&(Process){arguments, .echoes = true}, &trouble, &succeeded);
    job->explained = !status && !trouble.length;
    if (!status && !succeeded)
        status = fail(RUSH_UNSUPPORTED, "%s%s", trouble.chars,
                      starts_with(trouble.chars, "cannot") ? NEEDS_PYTHON
                                                           : "help: memory may have run out");
    text_release(&trouble);
    return status;
}
