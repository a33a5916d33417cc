/* The memory planner. */
#ifndef RUSH_BASE_PLACEMENT_H
#define RUSH_BASE_PLACEMENT_H

#include "base/status.h"
#include "rushlight_backend.h"

/* See rush_host.place. Under AddressSanitizer a gap follows each buffer, for poison.h. */
Status place_buffers(rush_buffer *buffers, size_t count, size_t *total);

#endif
