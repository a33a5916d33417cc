#ifndef RUSH_BASE_OS_CLOCK_H
#define RUSH_BASE_OS_CLOCK_H

/* Monotonic, from an arbitrary start. */
double clock_seconds(void);

#endif
