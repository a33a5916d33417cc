/* Reading a mapped file past its end raises SIGBUS. Here that turns the mapping into zeros instead.
 *
 * The handler is in place only between bus_errors_catch and bus_errors_release, and passes every
 * other SIGBUS to the application's. */
#pragma once

#include "base/os/file.h"

/* A mapping that the handler knows of. */
typedef struct Region Region;

/* NULL if there are too many. */
Region *region_add(Bytes mapping);
void region_remove(Region *region);
/* True once a read of it has failed. */
bool region_is_lost(const Region *region);

/* Pairs may nest, and overlap between threads. The second takes what the first gave. */
bool bus_errors_catch(void);
void bus_errors_release(bool was_blocked);
