/* The memory planner. */
#pragma once

#include "base/status.h"
#include "rushlight_backend.h"

/* See rush_host.place. Under AddressSanitizer a gap follows each buffer, for poison.h. */
Status place_buffers(rush_buffer *buffers, size_t count, size_t *total);
