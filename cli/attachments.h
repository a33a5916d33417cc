/* The files that --attach names. */
#pragma once

#include "options.h"

/* The list ends with NULL. */
Status read_attachments(List options, Arena *arena, const rush_attachment *const **attachments);
