#pragma once

#include "backends/kit/kit.h"

/* See rush_backend.tolerance. docs/qnn.md gives the same table. */
int32_t tolerance_of(const rush_node *node, const rush_settings *settings);
