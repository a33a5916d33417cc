/* AddressSanitizer knows only where an allocation ends. Whoever divides one among tensors poisons
 * what lies between them, and the sanitizer then stops at any access there. Other builds compile
 * these to nothing. A range starts at a multiple of 8. */
#pragma once

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define POISONING 1
#define poison(data, bytes) __asan_poison_memory_region(data, bytes)
#define unpoison(data, bytes) __asan_unpoison_memory_region(data, bytes)
#else
#define POISONING 0
#define poison(data, bytes) ((void)sizeof(data), (void)sizeof(bytes))
#define unpoison(data, bytes) poison(data, bytes)
#endif
