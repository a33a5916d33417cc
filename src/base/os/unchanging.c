/* Visits, on the systems where nobody can write to what is mapped. */
#include "base/os/mapping.h"

Visit mapping_enter(const Mapping *mapping) {
    return mapping->first;
}

void mapping_leave(Visit visit) {
    (void)visit;
}

Stamp mapping_stamp(const Mapping *mapping) {
    return mapping->first.stamp;
}

void mapping_settle(const Mapping *mapping) {
    (void)mapping;
}

bool mapping_is_lost(const Mapping *mapping) {
    (void)mapping;
    return false;
}

Status mapping_rest(Mapping *mapping, const char *path, Status status) {
    (void)mapping, (void)path;
    return status;
}
