/* The layout of a .pt2 archive. Its failures speak of the file as "it". */
#pragma once

#include "arrays/zip.h"

#include <jansson.h>

/* One ExportedProgram. */
typedef struct Program {
    const char *name;
    json_t *model;
    json_t *weights, *constants; /* the two configs */
} Program;

typedef struct Archive {
    Zip zip;
    const char *root; /* the folder that holds everything, with its slash */
    size_t program_count;
    Program *programs;
    Arena parsed; /* reserves what jansson allocates */
} Archive;

/* Says what a file is if it is no .pt2. Close `archive` whether or not this succeeds. */
Status archive_open(Archive *archive, Bytes bytes, Arena *arena);
void archive_close(Archive *archive);
