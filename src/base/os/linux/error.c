#define _GNU_SOURCE 1
#include "base/os/error.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

Status fail_errno(const char *format, ...) {
    char buffer[128], action[2 * PATH_MAX];
    const char *cause = strerror_r(errno, buffer, sizeof buffer);
    va_list args;
    va_start(args, format);
    vsnprintf(action, sizeof action, format, args);
    va_end(args);
    return fail(RUSH_SYSTEM, "%s: %s", action, cause);
}
