/* hash_bytes with no seed, at the speed of memory. */
#ifndef RUSH_BASE_CHECKSUM_H
#define RUSH_BASE_CHECKSUM_H

#include "base/file.h"

uint64_t checksum(Bytes bytes);

#endif
