/* The interface between Rushlight and its backends. docs/backends.md is the guide to this header,
 * and docs/core-operators.md says what each node means.
 *
 * A plug-in is a shared library that defines rush_plugin_open. It links to nothing of Rushlight's:
 * all that it needs comes through rush_host. The host's structs only ever grow at their ends. */
#ifndef RUSHLIGHT_BACKEND_H
#define RUSHLIGHT_BACKEND_H

#include "rushlight.h"

#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RUSH_BACKEND_ABI 1

/* ---- The graph. The host owns it, and backends only read it. ---- */

#define RUSH_UNKNOWN (-1) /* a size that is not known until a plan is made */

typedef struct rush_value rush_value;
typedef struct rush_node rush_node;
typedef struct rush_graph rush_graph;

/* A stored integer q stands for the f32 (q - zero_point) * scale. */
typedef struct rush_quant {
    int64_t block[RUSH_MAX_RANK]; /* how many neighbours on each axis share a scale; 0 is all */
    size_t count;                 /* of blocks, in row-major order; 1 is "per tensor" */
    const float *scales;
    const int32_t *zero_points;
    int32_t min, max; /* results saturate to this range */
} rush_quant;

/* The order of a constant's elements, as nested loops from the outermost. An axis may be split
 * over several levels, and is padded with zero bytes to the product of their sizes. OIHW weights
 * in panels of 16 outputs are {0, (O + 15) / 16}, {2, H}, {3, W}, {1, I}, {0, 16}. */
typedef struct rush_layout {
    int32_t count;
    struct {
        int32_t axis;
        int64_t size;
    } levels[RUSH_MAX_RANK];
    /* 0, or 4 to keep only the low half of each uint8: two to a byte, the first in its low half. */
    int32_t bits;
} rush_layout;

struct rush_value {
    size_t id; /* below its graph's value_count */
    rush_dtype dtype;
    int32_t rank;
    int64_t shape[RUSH_MAX_RANK]; /* always in PyTorch's axis order */
    const rush_quant *quant;      /* NULL unless `dtype` is the storage of a quantized f32 */
    rush_node *producer;          /* NULL for an input or a constant */
    const void *data;             /* set for a constant only; lasts as long as the program */
    const rush_layout *layout;    /* of `data`. NULL, row-major, unless this backend asked */
    size_t use_count;             /* operand slots and graph outputs that name it */
    bool channels_last;           /* a hint: its neighbours would have axis 1 stored innermost */
    bool is_size;                 /* a scalar that follows from shapes alone */
    /* Set on a graph output that is given the same memory as this graph input: see
     * RUSH_UPDATES_IN_PLACE. */
    rush_value *overwrites;
    /* Its elements reach nothing but scores that a softmax weighs, unscaled. So one that is far
     * below the rest only hides a score, and any other such number would serve as well. */
    bool is_mask;
    /* For the compiler: inputs' axes that share a number here, other than 0, have one size. */
    uint8_t size_groups[RUSH_MAX_RANK];
};

typedef enum rush_attr_kind {
    RUSH_ATTR_INTS = 1,
    RUSH_ATTR_REALS = 2,
    RUSH_ATTR_TEXT = 3,
    RUSH_ATTR_GRAPH = 4,
} rush_attr_kind;

/* A single number is a list of one. */
typedef struct rush_attr {
    const char *name;
    rush_attr_kind kind;
    size_t count;
    union {
        const int64_t *ints;
        const double *reals;
        const char *text;
        rush_graph *graph;
    };
    /* Until a plan is made, ints[i] is not known wherever `sizes` and sizes[i] are set. */
    rush_value **sizes;
} rush_attr;

/* Where a node came from. Each is text for people, and may be empty. */
typedef struct rush_origin {
    const char *node;   /* "conv2d_3" */
    const char *op;     /* "aten.conv2d.default" */
    const char *module; /* "layer1.0.conv2" */
    const char *source; /* "model.py:41" */
} rush_origin;

struct rush_node {
    size_t index;             /* in its graph's nodes */
    const char *op_name;      /* "conv" */
    const struct rush_op *op; /* private to the host */
    size_t input_count, output_count, attr_count;
    rush_value **inputs; /* NULL stands for an optional input that is absent */
    rush_value **outputs;
    rush_attr *attrs; /* every attribute of the operator is present */
    const rush_origin *origin;
};

struct rush_graph {
    size_t node_count, input_count, output_count, value_count;
    rush_node **nodes; /* producers before their readers */
    rush_value **inputs, **outputs;
    rush_value **values; /* by id, constants included */
};

static inline const rush_attr *rush_attr_find(const rush_node *node, const char *name) {
    for (size_t i = 0; i < node->attr_count; i++)
        if (strcmp(node->attrs[i].name, name) == 0)
            return &node->attrs[i];
    return NULL;
}

static inline int64_t rush_attr_int(const rush_node *node, const char *name) {
    return rush_attr_find(node, name)->ints[0];
}

static inline const int64_t *rush_attr_ints(const rush_node *node, const char *name) {
    return rush_attr_find(node, name)->ints;
}

static inline double rush_attr_real(const rush_node *node, const char *name) {
    return rush_attr_find(node, name)->reals[0];
}

static inline const char *rush_attr_text(const rush_node *node, const char *name) {
    return rush_attr_find(node, name)->text;
}

/* ---- What the host does for a backend ---- */

/* Where a tensor's elements lie in a buffer, counted in elements. */
typedef struct rush_view {
    int64_t offset;
    int64_t strides[RUSH_MAX_RANK];
} rush_view;

/* Memory that is needed from step `first` to step `last`, both included. */
typedef struct rush_buffer {
    size_t bytes, first, last;
    size_t offset; /* the answer: a multiple of 256 */
} rush_buffer;

/* The order of a dense tensor's axes in memory, from the outermost. NHWC is {0, 2, 3, 1}. */
typedef struct rush_order {
    int32_t axes[RUSH_MAX_RANK];
} rush_order;

typedef double (*rush_function)(double);

typedef struct rush_host {
    size_t size;
    /* A new failure. With a node, the message begins with its operator, module and source line. */
    rush_status (*fail)(rush_code code, const rush_node *node, const char *format, ...)
        RUSH_PRINTF(3);
    /* Frees a failure that the backend will not return. */
    void (*dismiss)(rush_status status);
    /* Aligned to 64 and not cleared; NULL when memory runs out. */
    void *(*allocate)(size_t bytes);
    void (*release)(void *memory);
    /* Calls task(user, index, thread) for each index below `count`, and waits for them all. */
    void (*parallel)(rush_pool *pool, size_t count, void (*task)(void *, size_t, int), void *user);
    /* True if the node only re-indexes its input, so that its output can be `output` of the same
     * buffer. A view operator is always true of a row-major input. */
    bool (*view)(const rush_node *node, const rush_view *input, rush_view *output);
    /* Gives each buffer an offset in one arena of `total` bytes. */
    rush_status (*place)(rush_buffer *buffers, size_t count, size_t *total);

    /* For a device that has only dense tensors, and convolves them channels-last. Fills `orders`,
     * by value id, of a graph whose sizes are known, so that few operands need a transpose. Inputs
     * and constants are row-major, and so must the backend leave its outputs. A node's result is in
     * the order given here: conv, conv_transpose, pool, adaptive_pool, resize: channels-last;
     *   permute, reshape: the same bytes as its operand, in that operand's order below;
     *   elementwise, reduce, softmax, concat, pad, slice, reinterpret: any order, so map the axes;
     *   the rest: row-major. */
    void (*arrange)(const rush_graph *graph, rush_order *orders);
    /* The order in which the node reads one operand. True if that takes a transpose; false if the
     * stored bytes serve, since only axes of size 1 move. Weights are the backend's to reorder. */
    bool (*operand_order)(const rush_node *node, size_t input, const rush_order *orders,
                          rush_order *order);

    /* One element of any dtype but complex64, converted as PyTorch casts it. */
    double (*load)(const void *data, rush_dtype dtype, int64_t index);
    void (*store)(void *data, rush_dtype dtype, int64_t index, double value);

    /* What the reference kernel computes for this kind of `unary`, as for a table of its results.
     * NULL if the kind takes no floats. Release 0.1.0 lacks it: look at `size`. */
    rush_function (*unary_function)(const char *kind);
} rush_host;

/* ---- What a backend does ---- */

/* The user's choices at compile time. A .rush file keeps them. */
typedef struct rush_settings {
    const char *target;         /* "" is the machine that compiles */
    rush_dtype precision;       /* the narrowest float that f32 nodes may compute in */
    const char *const *options; /* "KEY=VALUE", ending with NULL */
} rush_settings;

/* Watches a run, for `compare` and `bench --profile`. Either function may be NULL. */
typedef struct rush_observer {
    void *user;
    /* After each kernel, with the nodes that it computed. */
    void (*step)(void *user, const char *kernel, const rush_node *const *nodes, size_t count,
                 double seconds);
    /* With each value that a kernel stored, in order, in host memory. `dtype` is the value's own,
     * or the narrower float that it is kept in. */
    void (*value)(void *user, const rush_value *value, rush_dtype dtype, const void *data,
                  const rush_view *view);
} rush_observer;

typedef struct rush_call {
    /* One for each of the graph's. Host memory, or that of the backend's own device. */
    const rush_tensor *const *inputs, *const *outputs;
    void *scratch; /* host memory, aligned to 64, as much as the plan asked for */
    rush_pool *pool;
    void *stream;
    const rush_custom_op *const *custom_ops;
    const volatile int *cancelled; /* look between kernels, with __atomic_load_n */
    const rush_observer *observer; /* usually NULL */
    bool overwrote;                /* set this before the first write to an overwritten input */
} rush_call;

/* The backend accepts outputs that share memory with an input (rush_value.overwrites), and sees to
 * it that nothing reads an old element after it is replaced. State is then never copied. */
#define RUSH_UPDATES_IN_PLACE 1U
/* The backend's kernels cost so much to reach that a partition of a few light nodes loses time. */
#define RUSH_COSTLY_BOUNDARY 2U
/* A run shows the observer no inner value. `compare` then loads a copy of the partition that has
 * more outputs, with an empty cache. */
#define RUSH_OPAQUE 4U
/* The backend keeps int64 in 32 bits, by plain casts. The host offers it only values that are known
 * to fit, and indices, which it has proved to be in range or checks before each run. */
#define RUSH_NARROWS_INT64 8U
/* For `--quantize`: give every float32 value a quantized type, not only those around products. */
#define RUSH_INTEGERS_ONLY 16U
/* For `--quantize`: activations are int8, or int16 with a zero point of 0. */
#define RUSH_SIGNED_INTEGERS 32U
/* A vendor's compiler may get a graph wrong. So compiling runs each partition of fixed sizes
 * against the reference kernels, and takes from the backend the nodes that it gets wrong. */
#define RUSH_AUDITED 64U
/* The backend computes in float32, and widens 16-bit weights as it reads them. If it comes first,
 * it is offered 16-bit layers as float32 ones with such weights, and `round_f16` or `round_bf16`
 * after them. `--precision` then narrows the weights of float32 layers. */
#define RUSH_WIDENS_WEIGHTS 128U
/* The backend has the operators on caches and on rotated weights. If it comes first, attention's
 * state is stored as a cache, and `--quantize` treats a language model as it does for `cpu`. */
#define RUSH_LANGUAGE_MODELS 256U
/* The backend computes all of float32 in the type of `--precision`. If it comes first, it is
 * offered weights that are rounded already, and not the angles that a model makes of positions. */
#define RUSH_NARROWS_FLOATS 512U

/* The forms that the host can give a node. Each gives the same result as the node itself. */
typedef enum rush_pattern {
    RUSH_PATTERNS_END = 0,
    RUSH_PATTERN_NATIVE = 1, /* the node as it is */
    /* 8-bit arithmetic with a constant, as the same integers under the output's quantization */
    RUSH_PATTERN_REINTERPRET = 2,
    /* The same, as a 1x1 depthwise conv with int8 weights, a scale for each channel, and a float32
     * bias that is a whole multiple of the input's scale times the weight's */
    RUSH_PATTERN_DEPTHWISE = 3,
    /* The node on wider integers, between casts: 16 bits for quantized values, else up to 32 */
    RUSH_PATTERN_WIDER = 4,
} rush_pattern;

/* A number for `explain`, such as {"cycles", 48210} or {"sram_bytes", 9216}. */
typedef struct rush_figure {
    const char *name;
    double value;
} rush_figure;

/* A partition in firmware. It gets a region of the arena, which is aligned to 32 bytes and has
 * whole lines of that size to itself. Its inputs and outputs lie there, row-major. int64 has 32
 * bits, and an unsigned type is held as a signed one, less half its range. */
typedef struct rush_part {
    void *executable;
    /* From the backend: */
    size_t scratch_bytes;
    const uint64_t
        *offsets; /* of each input and then each output; they last as the executable does */
} rush_part;

/* A backend's share of the source that `--emit-c` writes. The host writes the rest. */
typedef struct rush_firmware {
    const char *prefix; /* of the names that other files see */
    size_t part_count;
    rush_part *parts;
    /* From the backend. The texts are in memory from rush_host.allocate. `source` defines
     *     static void device_init(DRIVER *driver);
     *     static int device_run(int part, int8_t *region);   which gives 0 if it succeeds */
    const char *driver;
    char *header, *source;
    size_t flash_bytes, ram_bytes; /* of its own arrays */
    /* Unless it is 0, the most that the state, `budget_used` and the arena may come to. */
    size_t budget, budget_used;
    bool arena_is_elsewhere; /* and so does not count */
} rush_firmware;

/* Each list here ends with NULL.
 *
 * A backend is handed each of its partitions as a graph. The one that it compiles and loads may
 * have unknown sizes. The one that it plans has none, and otherwise is the same, with the same ids
 * and indices. Each graph outlives what is made from it. Its outputs are distinct, and each is
 * produced by one of its nodes. */
typedef struct rush_backend {
    size_t size;
    const char *name;
    uint32_t flags;
    const char *const *ops;         /* the core operators that it takes in some form; NULL is all */
    const char *const *option_keys; /* the keys of rush_settings.options that it reads */
    /* For whoever runs a model: "... runs on an emulator". NULL if there is nothing to say. */
    const char *notice;

    /* Optional. Before compiling: fails if the target or an option is wrong, or a tool is missing.
     */
    rush_status (*check)(const rush_settings *settings);
    /* Optional. The host gives each node the first of these forms that `accept` takes whole. */
    const rush_pattern *patterns;
    /* Optional. How a convolution rounds its exact sum, bias included, to steps of its output.
     * RUSH_PATTERN_DEPTHWISE is proved under this rule as well as the reference's. A result
     * outside int32 says that the device might round this sum either way. */
    int64_t (*rescale)(int64_t sum, float input_scale, float weight_scale, float output_scale);
    /* True, or false with a reason for the user. The answer may not depend on the machine. */
    bool (*accept)(const rush_node *node, const rush_settings *settings, char *reason,
                   size_t capacity);
    /* Optional. True if the file should store this constant input in `layout`. It is a wish: a
     * constant that is read in several ways stays row-major. */
    bool (*layout)(const rush_node *node, size_t input, const rush_settings *settings,
                   rush_layout *layout);
    /* Optional. Derives a cache for the file to carry, in memory from rush_host.allocate. */
    rush_status (*compile)(const rush_graph *graph, const rush_settings *settings, void **cache,
                           size_t *cache_bytes);

    /* Once for each program; threads share the result. The cache is aligned to 64 and outlives it.
     * It may be empty, stale or damaged: check it, and rebuild it or fail with the reason. */
    rush_status (*load)(const rush_graph *graph, const rush_settings *settings, const void *cache,
                        size_t cache_bytes, void **executable);
    void (*unload)(void *executable);
    /* Optional. The list ends with a NULL name, and lasts as long as the executable. */
    const rush_figure *(*describe)(void *executable);
    void (*reserved)(void); /* never called */

    /* Optional. What all the plans of one context share, such as a device's arena. */
    rush_status (*open)(void **session);
    void (*close)(void *session);

    /* Once for each context and set of shapes. `threads` bounds the index that tasks are given. */
    rush_status (*plan)(void *executable, void *session, const rush_graph *graph, int threads,
                        void **plan, size_t *scratch_bytes);
    void (*discard)(void *plan);
    /* Outputs in host memory are complete on return; those on a device, in the stream's order. */
    rush_status (*run)(void *plan, rush_call *call);

    /* For a backend with memory of its own, where the host keeps state and lends outputs. */
    rush_device device;
    rush_status (*device_allocate)(void *session, size_t bytes, void **memory);
    void (*device_release)(void *session, void *memory);
    /* Either side may be host memory, and is then done with on return. */
    rush_status (*device_copy)(void *session, void *stream, void *to, const void *from,
                               size_t bytes);
    /* Optional. Is shown each of the caller's tensors on the device before a call plans or
     * allocates anything. Binds the session to the unit that holds it, or fails if it cannot. */
    rush_status (*device_claim)(void *session, const void *memory);

    /* Optional. A second `accept`, for the nodes that the first takes. Loading never asks it, so it
     * can grow stricter without shutting out the files of earlier releases. */
    bool (*admit)(const rush_node *node, const rush_settings *settings, char *reason,
                  size_t capacity);
    /* Optional, with RUSH_OPAQUE. How many steps the node's quantized result may be from the
     * reference's. Without it, one. */
    int32_t (*tolerance)(const rush_node *node, const rush_settings *settings);

    /* Optional, with a device. Writes zeros, in the stream's order. */
    rush_status (*device_clear)(void *session, void *stream, void *memory, size_t bytes);
    /* How many sets of shapes a context should keep this backend's plans for, if more than 32. */
    size_t plan_capacity;
    /* Optional. Serves `--emit-c`, once for all its partitions of a method. */
    rush_status (*emit_parts)(rush_firmware *firmware);
} rush_backend;

typedef struct rush_plugin {
    size_t size;
    uint32_t abi;                            /* RUSH_BACKEND_ABI */
    const rush_backend *const *backends;     /* NULL, or a list that ends with NULL */
    const rush_custom_op *const *custom_ops; /* likewise */
} rush_plugin;

/* Defined by each plug-in. `host` lasts as long as the process. */
RUSH_EXPORT const rush_plugin *rush_plugin_open(const rush_host *host);

#ifdef __cplusplus
}
#endif
#endif
