#define _GNU_SOURCE 1
#define _FILE_OFFSET_BITS 64
#include "base/os/mapping.h"

#include "base/counts.h"
#include "base/os/error.h"
#include "base/os/path.h"
#include "base/os/posix/bus_errors.h"
#include "base/os/posix/dialect.h"
#include "base/os/posix/links.h"
#include "base/table.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static Stamp stamp_of(const struct stat *info) {
    int64_t written[] = {info->st_size, info->st_mtim.tv_sec, info->st_mtim.tv_nsec};
    int64_t changed[] = {info->st_ctim.tv_sec, info->st_ctim.tv_nsec};
    return (Stamp){hash_bytes(0, written, sizeof written), hash_bytes(0, changed, sizeof changed),
                   info->st_nlink};
}

Stamp mapping_stamp(const Mapping *mapping) {
    struct stat info;
    return fstat((int)mapping->file, &info) == 0 ? stamp_of(&info) : (Stamp){0};
}

/* File times move in the kernel's ticks, or on old file systems by up to two whole seconds. */
void mapping_settle(const Mapping *mapping) {
    struct stat info;
    struct timespec now;
    if (fstat((int)mapping->file, &info) != 0 || clock_gettime(CLOCK_REALTIME, &now) != 0)
        return;
    double age_ms = 1e3 * difftime(now.tv_sec, info.st_ctim.tv_sec) +
                    1e-6 * (double)(now.tv_nsec - info.st_ctim.tv_nsec);
    double tick_ms = info.st_ctim.tv_nsec ? 10 : 2010;
    if (age_ms >= 0 && age_ms < tick_ms)
        poll(NULL, 0, (int)(tick_ms - age_ms) + 1);
}

Visit mapping_enter(const Mapping *mapping) {
    return (Visit){mapping_stamp(mapping), bus_errors_catch()};
}

void mapping_leave(Visit visit) {
    bus_errors_release(visit.was_blocked);
}

bool mapping_is_lost(const Mapping *mapping) {
    return region_is_lost(mapping->region);
}

/* A file that was removed, or had another renamed over it, still has its contents. */
static Status check_unchanged(const Mapping *mapping, const char *path, Status status) {
    Stamp before = mapping->first.stamp, now = mapping_stamp(mapping);
    bool same = now.written == before.written &&
                (now.changed == before.changed || now.links != before.links);
    if (same && !(mapping->region && mapping_is_lost(mapping)))
        return status;
    rush_status_free(status);
    return same ? fail(RUSH_SYSTEM, "cannot read %s: the disk or the network failed", path)
                : fail(RUSH_INVALID_FILE, "%s was changed while it was being read", path);
}

static bool map(Mapping *mapping, uint64_t offset, size_t bytes) {
    size_t skipped = offset % (size_t)sysconf(_SC_PAGESIZE);
    uint8_t *data = mmap(NULL, skipped + bytes, PROT_READ, MAP_PRIVATE, (int)mapping->file,
                         (off_t)(offset - skipped));
    if (data == MAP_FAILED)
        return false;
    if (!(mapping->region = region_add((Bytes){data, skipped + bytes}))) {
        munmap(data, skipped + bytes);
        return false;
    }
    mapping->bytes = (Bytes){data + skipped, bytes};
    mapping_settle(mapping);
    mapping->first.was_blocked = bus_errors_catch();
    return true;
}

/* Up to the part's length, or to the end of the file. */
static Status copy(Mapping *mapping, FilePart part, const char *path, size_t capacity,
                   bool is_stream) {
    Bytes *bytes = &mapping->bytes;
    TRY(bytes_enlarge(bytes, capacity));
    while (!part.length || bytes->count < part.length) {
        if (bytes->count == capacity)
            TRY(bytes_enlarge(bytes, capacity *= 2));
        void *next = (void *)(bytes->data + bytes->count);
        /* macOS refuses to read more than INT_MAX bytes. */
        size_t room = (size_t)min_int((int64_t)(capacity - bytes->count), 1 << 30);
        ssize_t count =
            is_stream ? read(part.descriptor, next, room)
                      : pread(part.descriptor, next, room, (off_t)(part.offset + bytes->count));
        if (count == 0)
            break;
        if (count > 0)
            bytes->count += (size_t)count;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){part.descriptor, POLLIN, 0}, 1, -1);
        else if (errno != EINTR)
            return fail_errno("cannot read %s", path);
    }
    return NULL;
}

static Status read_contents(Mapping *mapping, FilePart part, const char *path) {
    struct stat info;
    if (fstat(part.descriptor, &info) != 0)
        return fail_errno("cannot read %s", path);
    if (S_ISFIFO(info.st_mode) || S_ISSOCK(info.st_mode))
        return part.offset || part.length
                   ? fail(RUSH_INVALID_ARGUMENT, "%s is a pipe, which is read whole", path)
                   : copy(mapping, part, path, FIRST_STREAM_BYTES, true);
    if (!S_ISREG(info.st_mode))
        return fail(RUSH_INVALID_FILE, "%s is %s", path,
                    S_ISDIR(info.st_mode) ? "a folder, not a file" : "neither a file nor a pipe");
    mapping->first.stamp = stamp_of(&info);
    size_t bytes;
    TRY(file_part_measure(part, (uint64_t)info.st_size, path, &bytes));
    if (bytes >= FEWEST_MAPPED_BYTES && part.offset % MEMORY_ALIGNMENT == 0 &&
        map(mapping, part.offset, bytes))
        return NULL;
    return check_unchanged(mapping, path, copy(mapping, part, path, bytes + !part.length, false));
}

/* A socket cannot be opened again by its name, nor can another user's pipe. */
static int open_to_read(const char *path) {
    Destination destination;
    if (path_follow(path, &destination) && destination.descriptor >= 0 && path_is_stream(path))
        return fcntl(destination.descriptor, F_DUPFD_CLOEXEC, 0);
    return open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
}

/* Takes over the descriptor, or reports why it is negative. */
static Status open_own(FilePart part, const char *path, Mapping *mapping) {
    *mapping = (Mapping){.file = part.descriptor};
    if (part.descriptor < 0)
        return fail_errno("cannot open %s", path);
    Status status = read_contents(mapping, part, path);
    if (!mapping->region)
        close(part.descriptor);
    return status ? mapping_close(mapping, path, status) : NULL;
}

Status mapping_open(const char *path, Mapping *mapping) {
    return open_own((FilePart){.descriptor = open_to_read(path)}, path, mapping);
}

Status mapping_open_part(FilePart part, const char *name, Mapping *mapping) {
    part.descriptor = fcntl(part.descriptor, F_DUPFD_CLOEXEC, 0);
    return open_own(part, name, mapping);
}

Status mapping_rest(Mapping *mapping, const char *path, Status status) {
    if (!mapping->region || mapping->resting)
        return status;
    mapping->resting = true;
    mapping_leave(mapping->first);
    return check_unchanged(mapping, path, status);
}

Status mapping_close(Mapping *mapping, const char *path, Status status) {
    status = mapping_rest(mapping, path, status);
    if (mapping->region) {
        region_remove(mapping->region);
        size_t skipped = (uintptr_t)mapping->bytes.data % (size_t)sysconf(_SC_PAGESIZE);
        munmap((void *)(mapping->bytes.data - skipped), skipped + mapping->bytes.count);
        close((int)mapping->file);
    } else {
        memory_release((void *)mapping->bytes.data);
    }
    *mapping = (Mapping){0};
    return status;
}
