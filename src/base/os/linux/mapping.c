#define _GNU_SOURCE 1
#include "base/os/mapping.h"

#include "base/os/error.h"
#include "base/os/linux/bus_errors.h"
#include "base/os/linux/links.h"
#include "base/os/path.h"
#include "base/table.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { FEWEST_MAPPED_BYTES = 1 << 20, FIRST_STREAM_BYTES = 1 << 16 };

static Stamp stamp_of(const struct stat *info) {
    int64_t written[] = {info->st_size, info->st_mtim.tv_sec, info->st_mtim.tv_nsec};
    int64_t changed[] = {info->st_ctim.tv_sec, info->st_ctim.tv_nsec};
    return (Stamp){hash_bytes(0, written, sizeof written), hash_bytes(0, changed, sizeof changed),
                   info->st_nlink};
}

Stamp mapping_stamp(const Mapping *mapping) {
    struct stat info;
    return fstat(mapping->file, &info) == 0 ? stamp_of(&info) : (Stamp){0};
}

/* File times move in the kernel's ticks, or on old file systems by up to two whole seconds. */
void mapping_settle(const Mapping *mapping) {
    struct stat info;
    struct timespec now;
    if (fstat(mapping->file, &info) != 0 || clock_gettime(CLOCK_REALTIME, &now) != 0)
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

static bool map(Mapping *mapping, size_t bytes) {
    void *data = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, mapping->file, 0);
    if (data == MAP_FAILED)
        return false;
    if (!(mapping->region = region_add((Bytes){data, bytes}))) {
        munmap(data, bytes);
        return false;
    }
    mapping->bytes = (Bytes){data, bytes};
    mapping_settle(mapping);
    mapping->first.was_blocked = bus_errors_catch();
    return true;
}

static Status grow(Bytes *bytes, size_t capacity) {
    uint8_t *larger = memory_allocate(capacity);
    if (!larger)
        return out_of_memory();
    if (bytes->count)
        memcpy(larger, bytes->data, bytes->count);
    memory_release((void *)bytes->data);
    bytes->data = larger;
    return NULL;
}

static Status copy(Mapping *mapping, const char *path, size_t capacity, bool is_stream) {
    Bytes *bytes = &mapping->bytes;
    TRY(grow(bytes, capacity));
    for (;;) {
        if (bytes->count == capacity)
            TRY(grow(bytes, capacity *= 2));
        void *next = (void *)(bytes->data + bytes->count);
        size_t room = capacity - bytes->count;
        ssize_t count = is_stream ? read(mapping->file, next, room)
                                  : pread(mapping->file, next, room, (off_t)bytes->count);
        if (count == 0)
            return NULL;
        if (count > 0)
            bytes->count += (size_t)count;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){mapping->file, POLLIN, 0}, 1, -1);
        else if (errno != EINTR)
            return fail_errno("cannot read %s", path);
    }
}

static Status read_contents(Mapping *mapping, const char *path) {
    struct stat info;
    if (fstat(mapping->file, &info) != 0)
        return fail_errno("cannot read %s", path);
    if (S_ISFIFO(info.st_mode) || S_ISSOCK(info.st_mode))
        return copy(mapping, path, FIRST_STREAM_BYTES, true);
    if (!S_ISREG(info.st_mode))
        return fail(RUSH_INVALID_FILE, "%s is %s", path,
                    S_ISDIR(info.st_mode) ? "a folder, not a file" : "neither a file nor a pipe");
    mapping->first.stamp = stamp_of(&info);
    size_t bytes = (size_t)info.st_size;
    if (bytes >= FEWEST_MAPPED_BYTES && map(mapping, bytes))
        return NULL;
    return check_unchanged(mapping, path, copy(mapping, path, bytes + 1, false));
}

/* A socket cannot be opened again by its name, nor can another user's pipe. */
static int open_to_read(const char *path) {
    Destination destination;
    if (path_follow(path, &destination) && destination.descriptor >= 0 && path_is_stream(path))
        return fcntl(destination.descriptor, F_DUPFD_CLOEXEC, 0);
    return open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
}

Status mapping_open(const char *path, Mapping *mapping) {
    *mapping = (Mapping){.file = open_to_read(path)};
    if (mapping->file < 0)
        return fail_errno("cannot open %s", path);
    Status status = read_contents(mapping, path);
    if (!mapping->region)
        close(mapping->file);
    return status ? mapping_close(mapping, path, status) : NULL;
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
        munmap((void *)mapping->bytes.data, mapping->bytes.count);
        close(mapping->file);
    } else {
        memory_release((void *)mapping->bytes.data);
    }
    *mapping = (Mapping){0};
    return status;
}

Arena mapping_arena(const Mapping *mapping) {
    Bytes paged = mapping->region ? mapping->bytes : (Bytes){0};
    return (Arena){.mapping = paged.data, .mapping_bytes = paged.count};
}
