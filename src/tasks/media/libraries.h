/* The system's libraries for pictures and sound. They are loaded when a file needs one, so a
 * program that only handles text runs without them. */
#pragma once

#include "base/os/library.h"

/* A struct of pointers to a library's functions is written with a list such as X(sf_open) X(...).
 */
#define FUNCTION_POINTER(name) __typeof__ (&(name))(name);
#define FUNCTION_NAME(name) #name,

typedef struct MediaLibrary {
    const char *name;
    int version;
    const char *package, *purpose; /* for the message if it is missing */
    const char *const *functions;  /* ends with NULL */
} MediaLibrary;

/* Fills such a struct. */
Status media_library_load(const MediaLibrary *wanted, void *pointers);
