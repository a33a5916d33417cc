#define _GNU_SOURCE 1
#include "base/os/posix/dialect.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/xattr.h>
#include <unistd.h>

#define ACCESS_LIST "system.posix_acl_access"

bool copy_access_list(int file, const char *path) {
    char list[1 << 12];
    ssize_t bytes = getxattr(path, ACCESS_LIST, list, sizeof list);
    if (bytes >= 0)
        return fsetxattr(file, ACCESS_LIST, list, (size_t)bytes, 0) == 0;
    if (errno != ENODATA && errno != ENOTSUP)
        return false;
    fremovexattr(file, ACCESS_LIST); /* the one that it has from its folder */
    return true;
}

int open_unnamed(const char *folder, unsigned mode) {
    return open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, (mode_t)mode);
}

bool open_pipe(int ends[2]) {
    return pipe2(ends, O_CLOEXEC) == 0;
}

char **process_environment(void) {
    return environ;
}
