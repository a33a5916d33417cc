#include "base/os/posix/dialect.h"

#include <crt_externs.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/acl.h>
#include <unistd.h>

bool copy_access_list(int file, const char *path) {
    acl_t list = acl_get_file(path, ACL_TYPE_EXTENDED);
    if (!list && errno != ENOENT)
        return errno == ENOTSUP;
    list = list ? list : acl_init(0); /* in place of the one that it has from its folder */
    bool copied = list && (acl_set_fd_np(file, list, ACL_TYPE_EXTENDED) == 0 || errno == ENOTSUP);
    if (list)
        acl_free(list);
    return copied;
}

int open_unnamed(const char *folder, unsigned mode) {
    (void)folder, (void)mode;
    return -1;
}

bool open_pipe(int ends[2]) {
    return pipe(ends) == 0 && fcntl(ends[0], F_SETFD, FD_CLOEXEC) == 0 &&
           fcntl(ends[1], F_SETFD, FD_CLOEXEC) == 0;
}

char **process_environment(void) {
    return *_NSGetEnviron();
}
