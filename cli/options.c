#include "options.h"

#include "base/os/path.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_THREADS = 1024 };

/* Stores an option's argument in its field of Options. */
typedef Status Parser(const char *argument, void *field, Arena *arena);

static Status parse_flag(const char *argument, void *field, Arena *arena) {
    (void)argument, (void)arena;
    *(bool *)field = true;
    return NULL;
}

static Status parse_text(const char *argument, void *field, Arena *arena) {
    (void)arena;
    *(const char **)field = argument;
    return NULL;
}

static Status parse_output(const char *argument, void *field, Arena *arena) {
    return parse_text(strcmp(argument, "-") == 0 ? PATH_STANDARD_OUTPUT : argument, field, arena);
}

static Status parse_folder(const char *argument, void *field, Arena *arena) {
    if (strcmp(argument, "-") == 0)
        return fail(RUSH_INVALID_ARGUMENT, "it needs a folder, since it writes several files");
    return parse_text(argument, field, arena);
}

static Status parse_item(const char *argument, void *field, Arena *arena) {
    List *list = field;
    const char **items = ARENA_NEW(arena, const char *, list->count + 2);
    if (!items || !argument)
        return out_of_memory();
    for (size_t i = 0; i < list->count; i++)
        items[i] = list->items[i];
    items[list->count] = argument;
    *list = (List){items, list->count + 1};
    return NULL;
}

static Status parse_pair(const char *argument, void *field, Arena *arena) {
    if (!strchr(argument + 1, '='))
        return fail(RUSH_INVALID_ARGUMENT, "it needs a name, `=` and a value");
    return parse_item(argument, field, arena);
}

static Status parse_names(const char *argument, void *field, Arena *arena) {
    do {
        size_t length = strcspn(argument, ",");
        if (!length)
            return fail(RUSH_INVALID_ARGUMENT, "a name is empty");
        TRY(parse_item(arena_format(arena, "%.*s", (int)length, argument), field, arena));
        argument += length;
    } while (*argument++);
    return NULL;
}

static Status parse_threads(const char *argument, void *field, Arena *arena) {
    (void)arena;
    char *end;
    long count = strtol(argument, &end, 10);
    if (*end || count < 1 || count > MAX_THREADS)
        return fail(RUSH_INVALID_ARGUMENT, "it must be from 1 to %d", MAX_THREADS);
    *(int *)field = (int)count;
    return NULL;
}

static Status parse_bytes(const char *argument, void *field, Arena *arena) {
    (void)arena;
    static const char units[] = "KMGT";
    char *end;
    double bytes = strtod(argument, &end);
    const char *unit = *end ? strchr(units, *end) : NULL;
    bytes = ldexp(bytes, unit ? 10 * (int)(unit - units + 1) : 0);
    if (end[unit != NULL] || !(bytes >= 1 && bytes < 0x1p63))
        return fail(RUSH_INVALID_ARGUMENT, "it must be a size such as 512M or 2G");
    *(size_t *)field = (size_t)bytes;
    return NULL;
}

static Status parse_decibels(const char *argument, void *field, Arena *arena) {
    (void)arena;
    char *end;
    double decibels = strtod(argument, &end);
    if (*end || !isfinite(decibels) || decibels <= 0)
        return fail(RUSH_INVALID_ARGUMENT, "it must be a positive number");
    *(double *)field = decibels;
    return NULL;
}

static Status parse_real(const char *argument, void *field, Arena *arena) {
    (void)arena;
    char *end;
    *(Number *)field = (Number){true, .real = strtod(argument, &end)};
    return *end ? fail(RUSH_INVALID_ARGUMENT, "it must be a number") : NULL;
}

static Status parse_whole(const char *argument, void *field, Arena *arena) {
    (void)arena;
    errno = 0;
    *(Number *)field = (Number){true, .whole = strtoull(argument, NULL, 10)};
    return errno || argument[strspn(argument, "0123456789")]
               ? fail(RUSH_INVALID_ARGUMENT, "it must be a whole number, from 0 to 2^64 - 1")
               : NULL;
}

static Status parse_count(const char *argument, void *field, Arena *arena) {
    rush_status_free(parse_whole(argument, field, arena));
    uint64_t count = argument[strspn(argument, "0123456789")] ? 0 : ((Number *)field)->whole;
    return count >= 1 && count <= INT32_MAX
               ? NULL
               : fail(RUSH_INVALID_ARGUMENT, "it must be from 1 to %d", INT32_MAX);
}

typedef struct TypeName {
    const char *name;
    rush_dtype dtype;
} TypeName;

static Status choose_type(const char *argument, rush_dtype *field, const TypeName types[3]) {
    for (int i = 0; i < 3; i++)
        if (strcmp(argument, types[i].name) == 0) {
            *field = types[i].dtype;
            return NULL;
        }
    return fail(RUSH_INVALID_ARGUMENT, "it must be %s, %s or %s", types[0].name, types[1].name,
                types[2].name);
}

static Status parse_precision(const char *argument, void *field, Arena *arena) {
    (void)arena;
    return choose_type(argument, field,
                       (TypeName[]){{"f32", RUSH_F32}, {"bf16", RUSH_BF16}, {"f16", RUSH_F16}});
}

static Status parse_storage(const char *argument, void *field, Arena *arena) {
    (void)arena;
    return choose_type(argument, field,
                       (TypeName[]){{"f32", RUSH_F32}, {"f16", RUSH_F16}, {"int8", RUSH_I8}});
}

typedef struct Option {
    const char *name;
    const char *argument; /* NULL for a flag */
    unsigned group;       /* 0 is every command */
    char letter;
    Parser *parse;
    size_t field;
    const char *help;
} Option;

#define FIELD(name) offsetof(Options, name)

static const Option table[] = {
    {"output", "FILE", OPTIONS_OUTPUT, 'o', parse_output, FIELD(output),
     "The file to write; - is standard output"},
    {"emit-c", "DIR", OPTIONS_EMIT, 0, parse_folder, FIELD(emit_c),
     "Write firmware source in place of a .rush file"},
    {"expect", "OUT.npz", OPTIONS_EXPECT, 0, parse_text, FIELD(expect),
     "Check the outputs against these too"},
    {"float", "MODEL.pt2", OPTIONS_FLOAT, 0, parse_text, FIELD(float_model),
     "Rank the layers by their noise against this model"},
    {"html", "FILE", OPTIONS_HTML, 0, parse_output, FIELD(output),
     "Write a page with the graph, times and memory"},
    {"profile", NULL, OPTIONS_PROFILE, 0, parse_flag, FIELD(profile),
     "List each layer's time and kernel"},
    {"backend", "NAME", OPTIONS_FILTER, 0, parse_text, FIELD(filter),
     "List only what this backend has kernels for"},
    {"task", "TASK", OPTIONS_EXPORT, 0, parse_text, FIELD(task),
     "What the model is for (default: found from it)"},
    {"context", "N", OPTIONS_EXPORT, 0, parse_count, FIELD(context),
     "The most tokens that it will hold"},
    {"trust-remote-code", NULL, OPTIONS_EXPORT, 0, parse_flag, FIELD(trust_remote_code),
     "Run Python code that comes with the model"},
    {"system", "TEXT", OPTIONS_GENERATE, 0, parse_text, FIELD(system), "The system message"},
    {"raw", NULL, OPTIONS_GENERATE, 0, parse_flag, FIELD(raw),
     "Continue the prompt as it is, with no chat format"},
    {"max-tokens", "N", OPTIONS_GENERATE, 0, parse_count, FIELD(max_tokens),
     "End each answer after so many"},
    {"stop", "TEXT", OPTIONS_GENERATE, 0, parse_item, FIELD(stops), "End an answer before this"},
    {"temperature", "T", OPTIONS_GENERATE, 0, parse_real, FIELD(temperature),
     "0 takes the likeliest token (default: the model's)"},
    {"top-k", "K", OPTIONS_GENERATE, 0, parse_whole, FIELD(top_k),
     "Draw from the K likeliest tokens; 0 is all"},
    {"top-p", "P", OPTIONS_GENERATE, 0, parse_real, FIELD(top_p),
     "Draw from the likeliest that add up to P"},
    {"seed", "N", OPTIONS_GENERATE, 0, parse_whole, FIELD(seed), "Draw the same tokens each time"},
    {"language", "CODE", OPTIONS_LANGUAGE, 0, parse_text, FIELD(language),
     "As in fr (default: found from the sound)"},
    {"pixels", "RANGE", OPTIONS_PIXELS, 0, parse_text, FIELD(pixels),
     "For pictures: 0..1, -1..1, 0..255 or imagenet"},
    {"json", NULL, OPTIONS_JSON, 0, parse_flag, FIELD(json), "Print JSON"},
    {"method", "NAME", OPTIONS_METHOD, 0, parse_text, FIELD(method),
     "The entry point (default: forward)"},
    {"threads", "N", OPTIONS_THREADS, 0, parse_threads, FIELD(threads),
     "How many threads to run on (default: every CPU)"},
    {"plugin", "PATH", OPTIONS_PLUGIN, 0, parse_item, FIELD(plugins),
     "Load a backend or custom operators"},
    {"verify", NULL, OPTIONS_MODEL, 0, parse_flag, FIELD(verify),
     "Check even the weights that a run leaves unread"},
    {"max-memory", "SIZE", 0, 0, parse_bytes, FIELD(max_memory),
     "Fail rather than allocate more, as in 2G"},
    {"help", NULL, 0, 'h', parse_flag, FIELD(help), "Show this help"},
    {"backend", "NAME[,NAME]", OPTIONS_COMPILE, 0, parse_names, FIELD(backends),
     "In order of preference; cpu and reference follow"},
    {"target", "NAME", OPTIONS_COMPILE, 0, parse_text, FIELD(target),
     "The chip to prepare for (default: this machine)"},
    {"backend-option", "KEY=VALUE", OPTIONS_COMPILE, 0, parse_pair, FIELD(backend_options),
     "A backend's own setting"},
    {"exclude", "GLOB", OPTIONS_COMPILE, 0, parse_item, FIELD(exclude),
     "Keep these operators or modules off the backends"},
    {"no-fallback", NULL, OPTIONS_COMPILE, 0, parse_flag, FIELD(no_fallback),
     "Fail unless the named backends take every node"},
    {"shape", "INPUT=1x128", OPTIONS_COMPILE, 0, parse_pair, FIELD(shapes),
     "Pin a dynamic input; again for a further size"},
    {"precision", "f32|bf16|f16", OPTIONS_COMPILE, 0, parse_precision, FIELD(precision),
     "Allow narrower floats (default: f32)"},
    {"quantize", "SCHEME", OPTIONS_COMPILE, 0, parse_text, FIELD(quantize),
     "int8, int16x8, dynamic, int6 or int4"},
    {"kv-cache", "f32|f16|int8", OPTIONS_COMPILE, 0, parse_storage, FIELD(kv_cache),
     "How to store attention's cached keys and values"},
    {"calibration", "DATA", OPTIONS_COMPILE, 0, parse_text, FIELD(calibration),
     "A .npz or a folder; for export, also a .txt"},
    {"keep-float", "GLOB", OPTIONS_COMPILE, 0, parse_item, FIELD(keep_float),
     "Do not quantize these modules or operators"},
    {"min-snr", "DB", OPTIONS_COMPILE, 0, parse_decibels, FIELD(min_snr),
     "Keep enough layers precise to reach this"},
    {"attach", "NAME=FILE", OPTIONS_COMPILE, 0, parse_pair, FIELD(attachments),
     "Keep a file in the model; NAME= removes one"},
};

static bool applies(const Option *option, unsigned groups) {
    return !option->group || (option->group & groups);
}

/* `word` is --NAME, --NAME=VALUE, -L or -LVALUE. Sets `value` if it has one. */
static Status find_option(const char *command, const char *word, unsigned groups,
                          const Option **found, const char **value) {
    bool is_long = word[1] == '-';
    size_t length = is_long ? strcspn(word, "=") : 2;
    *value = word[length] ? word + length + is_long : NULL;
    /* A part of a name is not taken for it, since a later option could change its meaning. */
    const Option *longer = NULL;
    for (*found = table; *found < table + COUNT_OF(table); ++*found) {
        const Option *option = *found;
        if (!applies(option, groups) || (is_long ? strncmp(option->name, word + 2, length - 2) != 0
                                                 : option->letter != word[1]))
            continue;
        if (!is_long || !option->name[length - 2])
            return NULL;
        longer = longer ? longer : option;
    }
    Status status =
        fail(RUSH_INVALID_ARGUMENT, "`%s` has no option %.*s", command, (int)length, word);
    return longer ? status_append(status, "; is --%s meant?", longer->name) : status;
}

static Status apply_option(const Option *option, const char *value, Arena *arena,
                           Options *options) {
    if (option->argument && !(value && *value))
        return fail(RUSH_INVALID_ARGUMENT, "--%s needs %s", option->name, option->argument);
    if (!option->argument && value)
        return fail(RUSH_INVALID_ARGUMENT, "--%s takes no value", option->name);
    if (option->group == OPTIONS_COMPILE && option->field != FIELD(attachments))
        options->compile_option = option->name;
    Status status = option->parse(value, (char *)options + option->field, arena);
    return status_prefix(status, "--%s %s", option->name, value ? value : "");
}

/* Puts standard input in place of a path that is `-`, or of an operand that is NAME=-. */
static Status resolve_dash(const char **path, bool named, bool *taken, Arena *arena) {
    const char *equals = *path && named ? strchr(*path, '=') : NULL;
    const char *file = equals ? equals + 1 : *path;
    if (!file || strcmp(file, "-") != 0)
        return NULL;
    if (*taken)
        return fail(RUSH_INVALID_ARGUMENT, "only one file can come from standard input");
    *taken = true;
    *path = arena_format(arena, "%.*s" PATH_STANDARD_INPUT, (int)(file - *path), *path);
    return *path ? NULL : out_of_memory();
}

static Status resolve_dashes(const char **operands, unsigned groups, Options *options,
                             Arena *arena) {
    bool taken = false;
    for (size_t i = 0; i < options->operand_count; i++)
        TRY(resolve_dash(&operands[i], i > 0 && !(groups & OPTIONS_GENERATE), &taken, arena));
    TRY(resolve_dash(&options->expect, false, &taken, arena));
    TRY(resolve_dash(&options->float_model, false, &taken, arena));
    return resolve_dash(&options->calibration, false, &taken, arena);
}

Status options_parse(int argc, char **argv, unsigned groups, Arena *arena, Options *options) {
    const char **operands = ARENA_NEW(arena, const char *, (size_t)argc);
    if (!(options->operands = operands))
        return out_of_memory();
    bool only_operands = false;
    for (int i = 1; i < argc; i++) {
        if (only_operands || argv[i][0] != '-' || !argv[i][1]) {
            operands[options->operand_count++] = argv[i];
        } else if (strcmp(argv[i], "--") == 0) {
            only_operands = true;
        } else {
            const Option *option;
            const char *value;
            TRY(find_option(argv[0], argv[i], groups, &option, &value));
            if (option->argument && !value)
                value = argv[++i];
            TRY(apply_option(option, value, arena, options));
        }
    }
    return resolve_dashes(operands, groups, options, arena);
}

void options_print_help(unsigned groups) {
    puts("options:");
    for (const Option *option = table; option < table + COUNT_OF(table); option++) {
        if (!applies(option, groups))
            continue;
        if (option->group == OPTIONS_COMPILE && option[-1].group != OPTIONS_COMPILE)
            puts("\noptions for compiling a .pt2:");
        int width = option->letter ? printf("  -%c, ", option->letter) : printf("  ");
        width += printf("--%s %s", option->name, option->argument ? option->argument : "");
        printf("%*s%s\n", 30 - width, "", option->help);
    }
}
