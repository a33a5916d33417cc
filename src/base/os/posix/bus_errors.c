#define _GNU_SOURCE 1
#include "base/os/posix/bus_errors.h"

#include "base/os/thread.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>

/* Each mapping holds a descriptor, of which a process often has only 1,024. */
enum { MOST_REGIONS = 256 };

struct Region {
    const uint8_t *_Atomic start; /* NULL while it is free */
    atomic_size_t bytes;
    atomic_bool lost;
};

/* A signal handler can be reached by no other means than statics. */
static Region regions[MOST_REGIONS];
static Lock lock;
static size_t catchers;
static struct sigaction theirs;
/* A handler that was installed over ours may pass signals to it, so ours must not pass them back.
 */
static void (*successor)(int, siginfo_t *, void *);

Region *region_add(Bytes mapping) {
    for (Region *region = regions; region < regions + MOST_REGIONS; region++) {
        const uint8_t *none = NULL;
        if (atomic_compare_exchange_strong(&region->start, &none, mapping.data)) {
            region->lost = false;
            region->bytes = mapping.count;
            return region;
        }
    }
    return NULL;
}

void region_remove(Region *region) {
    region->bytes = 0;
    region->start = NULL;
}

bool region_is_lost(const Region *region) {
    return region->lost;
}

static bool replace_with_zeros(const void *address) {
    for (Region *region = regions; region < regions + MOST_REGIONS; region++) {
        const uint8_t *start = region->start;
        size_t bytes = region->bytes;
        if ((uintptr_t)address - (uintptr_t)start >= bytes || start != region->start)
            continue;
        region->lost = true;
        return mmap((void *)start, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
                    0) != MAP_FAILED;
    }
    return false;
}

static void pass_on(int number, siginfo_t *info, void *context) {
    struct sigaction action = theirs;
    bool is_function = action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
    if (action.sa_handler == SIG_IGN && info->si_code <= 0)
        return;
    if (!is_function || (action.sa_flags & SA_RESETHAND))
        (void)signal(number, SIG_DFL);
    if (!is_function)
        (void)raise(number);
    else if (action.sa_flags & SA_SIGINFO)
        action.sa_sigaction(number, info, context);
    else
        action.sa_handler(number);
}

static void on_bus_error(int number, siginfo_t *info, void *context) {
    int error = errno;
    if (info->si_code <= 0 || !replace_with_zeros(info->si_addr))
        pass_on(number, info, context);
    errno = error;
}

static void install(void) {
    struct sigaction found,
        ours = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
    sigaction(SIGBUS, &ours, &found);
    if (successor && found.sa_sigaction == successor)
        sigaction(SIGBUS, &found, NULL);
    else if (found.sa_sigaction != on_bus_error)
        theirs = found;
}

static void uninstall(void) {
    struct sigaction found;
    sigaction(SIGBUS, &theirs, &found);
    if (found.sa_sigaction != on_bus_error) {
        sigaction(SIGBUS, &found, NULL);
        successor = found.sa_sigaction;
    }
}

/* A thread that blocks the signal is killed by it, whatever the handler. Gives how it was. */
static bool set_blocked(bool blocked) {
    sigset_t bus, before;
    sigemptyset(&bus);
    sigaddset(&bus, SIGBUS);
    pthread_sigmask(blocked ? SIG_BLOCK : SIG_UNBLOCK, &bus, &before);
    return sigismember(&before, SIGBUS);
}

bool bus_errors_catch(void) {
    lock_acquire(&lock);
    if (catchers++ == 0)
        install();
    lock_release(&lock);
    return set_blocked(false);
}

void bus_errors_release(bool was_blocked) {
    if (was_blocked)
        set_blocked(true);
    lock_acquire(&lock);
    if (--catchers == 0)
        uninstall();
    lock_release(&lock);
}
