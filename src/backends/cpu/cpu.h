/* The tuned CPU backend. */
#pragma once

#include "rushlight_backend.h"

extern const rush_backend backend_cpu;
