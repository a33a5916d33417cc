/* Loops along the first axis of some tensors. control.c has their rows. */
#ifndef RUSH_IMPORT_CONVERTERS_PROGRAM_SCANS_H
#define RUSH_IMPORT_CONVERTERS_PROGRAM_SCANS_H

#include "import/graph/converter.h"

/* The row's option is true of `scan`. */
Value *scan_or_map(Call *c);
Value *associative_scan(Call *c);

#endif
