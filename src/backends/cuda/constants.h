/* A program's constants on the device. Plans and contexts share each one that they pack alike. */
#pragma once

#include "buffer.h"
#include "device/cache.h"

size_t packing_bytes(const GpuPacking *packing);
/* Equal for two packings of one program that give the same bytes. */
Digest packing_digest(const GpuPacking *packing);
void packing_write(const GpuPacking *packing, void *to);
