/* For a vendor's tools that are installed as Python packages, and that read and write files. */
#pragma once

#include "base/os/folder.h"
#include "base/os/process.h"

#include <stdio.h>

typedef struct Path {
    char text[FILENAME_MAX];
} Path;

Status path_join(const char *folder, const char *name, Path *path);

/* A new temporary folder that only this user can enter, for folder_remove. */
Status folder_for_tools(Path *folder);
Status folder_write(const char *folder, const char *name, const Text *contents);
/* Appends the file to `contents`. */
Status folder_read(const char *folder, const char *name, Text *contents);

typedef struct Package {
    Path python, folder;
} Package;

/* Finds a top-level package without importing it. The interpreter is RUSHLIGHT_PYTHON if that is
 * set. Otherwise it is the first to have the package, of the one whose environment holds the
 * plug-in and the python3 on PATH. The failure says to install `requirement`. */
Status package_find(const char *name, const char *requirement, Package *package);
