/* Quantizes a float module, as `--quantize` asks. */
#pragma once

#include "passes/passes.h"

typedef struct Request {
    const rush_compile_options *options; /* with `warn` and `progress` set */
    const Placement *placement;          /* of the module to quantize */
    /* Runs the later passes on a copy of the module, for `cpu`, and opens the result. */
    Status (*open)(const rush_load_options *load, Module *copy, rush_program **program);
    const bool *matched_at_import; /* see quantize_match_globs */
} Request;

/* Checks the options that concern quantization, before any work is done. */
Status quantize_check(const rush_compile_options *options);
/* Between the import and the first pass: puts the module in the form that its scheme needs. */
Status quantize_prepare(const rush_compile_options *options, Module *module);
/* Which globs of --keep-float match a node, before any is folded away; NULL if memory ran out. */
const bool *quantize_match_globs(const rush_compile_options *options, Module *module);
/* Whether calibration gains from the rows that a model computes and then drops. */
bool quantize_sees_all_rows(const rush_compile_options *options);
/* Does nothing unless the options name a scheme. */
Status quantize_module(const Request *request);
