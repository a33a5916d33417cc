/* Pictures and sounds, as a model's inputs. */
#pragma once

#include "base/os/folder.h"
#include "rushlight_tasks.h"

Status prepare_medium(rush_task *task, const char *path, const rush_tensor_info *input,
                      Arena *arena, rush_tensor *tensor);

/* By its suffix. */
bool is_medium(const char *name);
/* The paths of a folder's pictures and sounds. There are none if it has a .npz
 * file, or if `path` is NULL or no folder. */
Status list_media(const char *path, Arena *arena, Listing *media);
/* Writes a .npz for each to `folder`. `pixels` is as --pixels has it. */
Status save_as_samples(const rush_program *program, const char *pixels, Listing media,
                       const char *folder);
