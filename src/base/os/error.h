#ifndef RUSH_BASE_OS_ERROR_H
#define RUSH_BASE_OS_ERROR_H

#include "base/status.h"

/* "<format>: <what errno means>" */
__attribute__((returns_nonnull)) Status fail_errno(const char *format, ...) PRINTF(1);

#endif
