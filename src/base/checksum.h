/* hash_bytes with no seed, at the speed of memory. */
#pragma once

#include "base/os/file.h"
#include "base/pool.h"

uint64_t checksum(Bytes bytes);
/* One for them all, in this order. Each is a task for the pool. */
uint64_t checksum_ranges(const Bytes *ranges, size_t count, Pool *pool);
