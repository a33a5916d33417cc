/* Text files, with or without a byte-order mark, and with any system's line ends. */
#pragma once

#include "options.h"

/* Changes `text` in place: the mark goes, and each line ends with a line feed alone. */
Status clean_text(char *text, size_t length, size_t first_line);
Status read_text(const char *path, Arena *arena, char **text);
/* Appends each line, blank ones too. `lines` does not end with NULL. */
Status read_lines(const char *path, Arena *arena, List *lines);
