/* --attach, for a model that is being compiled and for one that has been. */
#pragma once

#include "job.h"

/* The list ends with NULL. */
Status read_attachments(Job *job, const rush_attachment *const **attachments);
/* Replaces `program`. */
Status attach_to_compiled(Job *job);
