#pragma once

#include "tasks/task.h"

/* Appends the tokens that ask the model for its next turn, by the description's `chat`. */
Status tokenize_chat(rush_task *task, const rush_message *messages, size_t count, Text *tokens);
