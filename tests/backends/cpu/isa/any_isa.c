/* Takes the place of base/os/isa.c: under emulation, every set is there. */
#include "base/os/isa.h"

Isa isa_best(Isa cap) {
    return cap;
}
