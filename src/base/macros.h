#pragma once

#include "rushlight.h"

#define PRINTF(format_index) RUSH_PRINTF(format_index)
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
