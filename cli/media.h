/* Pictures and sounds, as a model's inputs. */
#pragma once

#include "job.h"

#include "base/os/folder.h"

Status prepare_medium(rush_task *task, const char *path, const rush_tensor_info *input,
                      Arena *arena, rush_tensor *tensor);

/* The paths of a folder's pictures and sounds, by their names. There are none if it has a .npz
 * file, or if `path` is NULL or no folder. */
Status list_media(const char *path, Arena *arena, Listing *media);
/* Sets `prepared_samples` to a folder with a .npz for each. */
Status save_as_samples(Job *job, const rush_program *program, Listing media);
