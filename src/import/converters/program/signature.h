/* An operator's schema as torch.library spells it: "lib::op(Tensor(a!) x, *, int n=1) -> ()". */
#pragma once

#include "base/memory.h"

/* An argument or a result. A part that it lacks is empty. */
typedef struct Formal {
    const char *type;     /* "Tensor(a!)[]" */
    const char *name;     /* "x" */
    const char *fallback; /* its default, as Python text */
    const char *alias;    /* "a": those that have the same one share memory */
    bool written;
} Formal;

typedef struct Formals {
    Formal *items;
    size_t count;
} Formals;

typedef struct Signature {
    Formals arguments, results;
} Signature;

Status signature_parse(Arena *arena, const char *schema, Signature *signature);
/* How much of `text` comes before the first of `stops` that is outside all brackets and quotes. */
size_t span_outside(const char *text, const char *stops);
