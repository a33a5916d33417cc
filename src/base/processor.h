/* What the processor can do, and the CPUs that --target may name. */
#pragma once

#include "base/os/isa.h"
#include "base/status.h"

typedef struct Processor {
    Isa isa;                   /* the best that it has, within the cap that RUSHLIGHT_ISA sets */
    size_t l1_bytes, l2_bytes; /* the data caches of one core */
} Processor;

/* Fails if RUSHLIGHT_ISA names no instruction set. */
Status processor_detect(Processor *processor);

/* Fails unless `target` is "" or names a CPU. One layout of the weights suits all of them. */
Status processor_check_target(const char *target);
/* This machine's for "". A target that is no CPU is an NPU's chip, whose own cores are Arm's. */
Status processor_of_target(const char *target, Processor *processor);
