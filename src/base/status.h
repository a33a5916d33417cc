/* Failures that gather context on their way up. */
#pragma once

#include "base/macros.h"

#include <stdarg.h>

typedef rush_status Status;

/* Returns from the calling function if `expression` fails. */
#define TRY(expression)                                                                            \
    do {                                                                                           \
        Status try_status = (expression);                                                          \
        if (try_status)                                                                            \
            return try_status;                                                                     \
    } while (0)

__attribute__((returns_nonnull)) Status fail(rush_code code, const char *format, ...) PRINTF(2);
__attribute__((returns_nonnull)) Status fail_with(rush_code code, const char *format, va_list args);
/* Says how much was needed, if rush_limit_memory's cap was the cause. */
__attribute__((returns_nonnull)) Status out_of_memory(void);

static inline Status fail_cancelled(void) {
    return fail(RUSH_CANCELLED, "the run was cancelled");
}

/* Both consume `status` and pass success through. A prefix is followed by ": ". */
Status status_prefix(Status status, const char *format, ...) PRINTF(2);
Status status_append(Status status, const char *format, ...) PRINTF(2);

/* The first failure, if any. A second is freed. */
Status status_first(Status first, Status second);
