#include "base/status.h"

Status fail(rush_code code, const char *format, ...) {
    va_list args;
    va_start(args, format);
    Status status = fail_with(code, format, args);
    va_end(args);
    return status;
}

Status status_first(Status first, Status second) {
    if (!first)
        return second;
    rush_status_free(second);
    return first;
}
