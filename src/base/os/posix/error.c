#define _POSIX_C_SOURCE 200809L
#include "base/os/error.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

Status fail_errno(const char *format, ...) {
    char cause[128] = "an unknown error", action[2 * PATH_MAX];
    (void)strerror_r(errno, cause, sizeof cause);
    va_list args;
    va_start(args, format);
    vsnprintf(action, sizeof action, format, args);
    va_end(args);
    return fail(RUSH_SYSTEM, "%s: %s", action, cause);
}
