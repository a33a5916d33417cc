#pragma once

#include "base/status.h"

/* "<format>: <what errno means>" */
__attribute__((returns_nonnull)) Status fail_errno(const char *format, ...) PRINTF(1);
