/* Moves a method onto the operators of caches. */
#pragma once

#include "passes/caches/trace.h"

/* The trace is of this method, and each state that it has views of has its cache. */
Status rewrite_for_caches(Arena *arena, const Trace *trace, const Method *method);
