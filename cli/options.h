/* The command line, and its help. */
#pragma once

#include "base/memory.h"

/* A command takes the options of its groups. */
enum OptionGroup {
    OPTIONS_OUTPUT = 1 << 0,
    OPTIONS_EXPECT = 1 << 1,
    OPTIONS_PROFILE = 1 << 2,
    OPTIONS_JSON = 1 << 3,
    OPTIONS_METHOD = 1 << 4,
    OPTIONS_THREADS = 1 << 5,
    OPTIONS_PLUGIN = 1 << 6,
    OPTIONS_FILTER = 1 << 7,
    OPTIONS_COMPILE = 1 << 8,
    OPTIONS_EMIT = 1 << 9,
    OPTIONS_FLOAT = 1 << 10,
    OPTIONS_HTML = 1 << 11,
    OPTIONS_MODEL = 1 << 12,
    OPTIONS_EXPORT = 1 << 13,
    OPTIONS_GENERATE = 1 << 14,
    OPTIONS_LANGUAGE = 1 << 15,
    OPTIONS_PIXELS = 1 << 16,
};

/* Ends with NULL. Empty, it is {0}. */
typedef struct List {
    const char **items;
    size_t count;
} List;

typedef struct Number {
    bool given;
    double real;
    uint64_t whole;
} Number;

typedef struct Options {
    const char *const *operands; /* end with NULL */
    size_t operand_count;
    const char *output, *emit_c, *expect, *float_model, *method, *target, *filter, *quantize,
        *calibration, *task, *system, *language, *pixels;
    List backends, backend_options, exclude, shapes, plugins, keep_float, attachments, stops;
    bool help, json, profile, no_fallback, verify, trust_remote_code, raw;
    Number context, max_tokens, temperature, top_k, top_p, seed;
    int threads;
    size_t max_memory;
    double min_snr;
    rush_dtype kv_cache;
    rush_dtype precision;
    const char *compile_option; /* the name of one that was given, which a .rush cannot obey */
} Options;

/* argv[0] is the command's name. */
Status options_parse(int argc, char **argv, unsigned groups, Arena *arena, Options *options);
void options_print_help(unsigned groups);
