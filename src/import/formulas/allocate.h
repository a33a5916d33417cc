/* Allocation in a builder's arena. A lack of memory fails the builder, so that a caller can go
 * straight on. */
#pragma once

#include "ir/builder.h"

/* These two may give NULL. An array has one zeroed element more than is asked for. */
void *builder_array(Builder *b, size_t count, size_t element_size);
void *builder_copy(Builder *b, const void *item, size_t size);
/* Never NULL. */
const char *builder_format(Builder *b, const char *format, ...) PRINTF(2);
#define BUILDER_PUSH(b, items, count, ...)                                                         \
    (void)(ARENA_PUSH((b)->arena, items, count, __VA_ARGS__) || builder_fail(b, out_of_memory()))
