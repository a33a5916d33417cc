/* A loaded program: a module, and a schedule for each of its graphs. Immutable once open. */
#pragma once

#include "ir/extract.h"
#include "runtime/image.h"
#include "runtime/registry.h"
#include "runtime/runtime.h"

#define NONE SIZE_MAX

/* A partition that its backend has loaded. */
typedef struct Unit {
    const Partition *partition;
    const rush_backend *backend;
    size_t backend_index; /* in the registry */
    Extract extract;
    void *executable;
    bool loaded;
    struct TableLookup *lookups;
    size_t lookup_count;
} Unit;

typedef struct Schedule Schedule;

/* Nodes [first, end), which can be planned together, and the dynamic node at `end` if any. */
typedef struct Segment {
    size_t first, end;
    Unit *units;
    size_t unit_count;
    size_t *keys; /* ids of the earlier values whose shape or size decides its plan */
    size_t key_count;
    const Schedule *inner[2]; /* for the graphs that the dynamic node owns */
} Segment;

struct Schedule {
    size_t index; /* among the program's */
    const Graph *graph;
    bool is_loop_body;       /* each output replaces the input of its number, perhaps in place */
    const size_t *read_ends; /* see graph_read_ends */
    const size_t *output_of; /* for each value, the first graph output that it is, or NONE */
    Segment *segments;
    size_t segment_count;
};

typedef enum Ownership { IMAGE_BORROWED, IMAGE_ALLOCATED } Ownership;

struct rush_program {
    Image *image, own_image;  /* a transparent copy has its original's */
    Transparency transparent; /* or 0 */
    Module module;            /* its arena holds the rest */
    Registry registry;
    Unit *units;          /* one for each of the module's partitions */
    Schedule **schedules; /* of every graph */
    size_t schedule_count;
    const Schedule **method_schedules;
    rush_method_info *method_infos; /* one for each name */
    size_t method_info_count;
    rush_attachment *attachments;
};

/* For an image whose weights need no checking. Takes it over even if it fails. */
Status program_open(Bytes image, Ownership ownership, const rush_load_options *options,
                    rush_program **program);

Status methods_describe(rush_program *program);
Status attachments_describe(rush_program *program);

/* Loads the partitions of a graph and of those inside it. `method` is NULL for an inner graph. */
Status schedule_graph(rush_program *program, Graph *graph, const Method *method, bool is_loop_body,
                      const Schedule **result);

/* Gives each unit its lookups in large tables, and tells the image what they alone read. */
Status lookups_find(rush_program *program);
/* `tensors` are those of the unit's frame. */
Status lookups_check(Image *image, const Unit *unit, const Tensor *tensors);
