/* Rushlight: compile and run PyTorch models. docs/c-api.md is the guide to this header.
 *
 * Link librushlight to load and run .rush files, or librushlight-compiler, which has everything in
 * librushlight and the last section of this header too.
 *
 * A struct that the caller fills begins with its own size, so that it can grow: set `size` to
 * sizeof the struct and zero the rest. Zero is every field's default, and NULL may stand for a
 * struct of options. Paths are UTF-8 on Windows. The library never prints, exits or aborts. */
#ifndef RUSHLIGHT_H
#define RUSHLIGHT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined _WIN32
#define RUSH_EXPORT __declspec(dllexport)
#elif defined __GNUC__
#define RUSH_EXPORT __attribute__((visibility("default")))
#else
#define RUSH_EXPORT
#endif

#if defined _WIN32 && !defined RUSH_BUILDING
#define RUSH_API
#else
#define RUSH_API RUSH_EXPORT
#endif

#ifdef __GNUC__
#define RUSH_PRINTF(position) __attribute__((format(printf, position, (position) + 1)))
#else
#define RUSH_PRINTF(position)
#endif

#define RUSH_VERSION "0.2.0"
#define RUSH_MAX_RANK 12

/* The version of the library that is loaded, which may be later than RUSH_VERSION. */
RUSH_API const char *rush_version(void);

/* Caps what the library allocates in this process, for all programs together; 0 lifts the cap. Past
 * it, calls fail with RUSH_OUT_OF_MEMORY. Mapped files and vendors' libraries do not count. */
RUSH_API void rush_limit_memory(size_t bytes);

/* ---- Statuses ---- */

/* NULL is success. Anything else is a failure that the caller frees. */
typedef struct rush_error *rush_status;

typedef enum rush_code {
    RUSH_OK = 0,
    RUSH_INVALID_ARGUMENT = 1, /* a wrong option, input or index */
    RUSH_INVALID_FILE = 2,     /* damaged, or not the kind of file that was asked for */
    RUSH_UNSUPPORTED = 3,      /* a valid request that this build cannot serve */
    RUSH_OUT_OF_MEMORY = 4,
    RUSH_SYSTEM = 5, /* the operating system or a device failed */
    RUSH_CANCELLED = 6,
} rush_code;

RUSH_API rush_code rush_status_code(rush_status status);
RUSH_API const char *rush_status_message(rush_status status);
RUSH_API void rush_status_free(rush_status status);
/* A failure of your own, for a library that is built on this one. The message is copied. */
RUSH_API rush_status rush_status_create(rush_code code, const char *message);

/* ---- Tensors ---- */

typedef enum rush_dtype {
    RUSH_F32 = 1,
    RUSH_F64 = 2,
    RUSH_F16 = 3,
    RUSH_BF16 = 4,
    RUSH_BOOL = 5,
    RUSH_I8 = 6,
    RUSH_U8 = 7,
    RUSH_I16 = 8,
    RUSH_U16 = 9,
    RUSH_I32 = 10,
    RUSH_I64 = 11,
    RUSH_C64 = 12,  /* two f32: real, imaginary */
    RUSH_C128 = 13, /* two f64 */
} rush_dtype;

/* PyTorch's name for the type ("float32"), and the bytes of one element. NULL and 0 if unknown. */
RUSH_API const char *rush_dtype_name(rush_dtype dtype);
RUSH_API size_t rush_dtype_size(rush_dtype dtype);

typedef enum rush_device { RUSH_HOST = 0, RUSH_CUDA = 1 } rush_device;

/* Dense, in row-major order, and aligned to its element. */
typedef struct rush_tensor {
    size_t size;
    void *data;
    size_t capacity; /* bytes at `data`; read only where the caller supplies an output's buffer */
    rush_device device;
    rush_dtype dtype;
    int32_t rank;
    int64_t shape[RUSH_MAX_RANK];
} rush_tensor;

/* ---- Programs: immutable, and shared between threads ---- */

typedef struct rush_program rush_program;

/* Serves a `torch.library` operator; see docs/custom-ops.md. The outputs are already allocated.
 * Returns NULL, or a message that stays valid until this thread calls it again. */
typedef struct rush_custom_op {
    size_t size;
    const char *name; /* as in "mylib.swish.default" */
    const char *(*run)(void *user, const rush_tensor *const *inputs, size_t input_count,
                       rush_tensor *const *outputs, size_t output_count);
    void *user;
    /* As in "mylib::swish(Tensor x, float beta=1.) -> Tensor". Read when compiling. May be NULL if
     * the operator has no defaults or keywords, and writes to no argument. Each tensor that it
     * writes to is both an input and, after the results, an output. */
    const char *schema;
} rush_custom_op;

/* Every list in a struct of options ends with NULL, and may itself be NULL. */
typedef struct rush_load_options {
    size_t size;
    const char *const *plugins;              /* paths of backends and custom operators */
    const rush_custom_op *const *custom_ops; /* these must outlive the program */
} rush_load_options;

/* Opens a .rush file, which may be a pipe. A large one is mapped: if it is then overwritten in
 * place, calls fail. See docs/safety.md. */
RUSH_API rush_status rush_program_open(const char *path, const rush_load_options *options,
                                       rush_program **program);
/* The same for `length` bytes of an open file, as an APK holds a model; 0 is all after `offset`.
 * They are mapped if `offset` is a multiple of 64, and copied if not. The descriptor stays the
 * caller's, who may close it at once. */
RUSH_API rush_status rush_program_open_descriptor(int descriptor, uint64_t offset, uint64_t length,
                                                  const rush_load_options *options,
                                                  rush_program **program);
/* `bytes` must outlive the program. They are used in place if aligned to 64, and copied if not. */
RUSH_API rush_status rush_program_open_memory(const void *bytes, size_t byte_count,
                                              const rush_load_options *options,
                                              rush_program **program);
/* Fails if any weight is damaged. Without this, each is checked before a result depends on it:
 * most by the first rush_context_create, and the rows of a table as runs look them up. */
RUSH_API rush_status rush_program_verify(const rush_program *program);
/* The program's .rush file, valid until it is closed. A mapped one is copied for this: NULL if
 * memory ran out, or if the file is damaged or has changed. */
RUSH_API const void *rush_program_bytes(const rush_program *program, size_t *byte_count);
/* What whoever runs it should be told, such as that an emulator stands in for its NPU. NULL past
 * the last. */
RUSH_API const char *rush_program_notice(const rush_program *program, size_t index);
/* Destroy its contexts first. */
RUSH_API void rush_program_close(rush_program *program);

typedef struct rush_tensor_info {
    size_t size;
    const char *name;
    rush_dtype dtype;
    int32_t rank;
    int64_t min_shape[RUSH_MAX_RANK]; /* equal to max_shape on a fixed axis */
    int64_t max_shape[RUSH_MAX_RANK]; /* INT64_MAX where there is no bound */
    bool written;                     /* an input that the method changes in place */
} rush_tensor_info;

typedef struct rush_method_info {
    size_t size;
    const char *name;
    size_t input_count, output_count;
    const rush_tensor_info *const *inputs, *const *outputs;
    const char *structure; /* JSON for bindings: how the module nested them; see docs/format.md */
    /* 0, unless a repeated --shape left it only these sizes. The ranges above then span them. */
    size_t size_count;
    const struct rush_method_info *const *sizes;
} rush_method_info;

/* Both give NULL past the last. */
RUSH_API const rush_method_info *rush_program_method(const rush_program *program, size_t index);
RUSH_API const rush_tensor_info *rush_program_state(const rush_program *program, size_t index);
/* The method that rush_run takes `name` to mean. */
RUSH_API rush_status rush_program_find_method(const rush_program *program, const char *name,
                                              const rush_method_info **method);

/* Named bytes that travel in a .rush file, such as a tokenizer or a licence. */
typedef struct rush_attachment {
    size_t size;
    const char *name;
    size_t byte_count;
    const void *data; /* to attach; NULL in those that a program lists */
} rush_attachment;

/* NULL past the last. */
RUSH_API const rush_attachment *rush_program_attachment(const rush_program *program, size_t index);
/* Checks one against its checksum, and copies it to `buffer`, which has room for its bytes. */
RUSH_API rush_status rush_program_read_attachment(const rush_program *program, size_t index,
                                                  void *buffer);

/* ---- Thread pools ---- */

typedef struct rush_pool rush_pool;

/* `threads` counts the caller's own; 0 takes every CPU that this process may use, but for slow
 * cores. */
RUSH_API rush_status rush_pool_create(int threads, rush_pool **pool);
RUSH_API void rush_pool_destroy(rush_pool *pool);

/* ---- Contexts: one caller's state, plans and scratch memory ---- */

typedef struct rush_context rush_context;

typedef struct rush_context_options {
    size_t size;
    int threads;     /* for a pool of the context's own, as in rush_pool_create */
    rush_pool *pool; /* or one to share, which must outlive the context */
} rush_context_options;

RUSH_API rush_status rush_context_create(const rush_program *program,
                                         const rush_context_options *options,
                                         rush_context **context);
/* A new context of the same program, with a copy of the state as it is now. Of a KV cache, only the
 * slots in use are copied. `source` may not be running. */
RUSH_API rush_status rush_context_clone(rush_context *source, const rush_context_options *options,
                                        rush_context **context);
RUSH_API void rush_context_destroy(rush_context *context);

/* Runs a method; NULL names "forward", or the only one. Set `size` in every tensor.
 *
 * An output with `data` receives its result there, within `capacity`. An output without is lent
 * the context's memory on its `device`, until the next run: clear `data` before passing it again.
 * Either way its dtype and shape are filled in. Outputs may not overlap each other, nor may an
 * input that is `written` overlap another input. */
RUSH_API rush_status rush_run(rush_context *context, const char *method, const rush_tensor *inputs,
                              size_t input_count, rush_tensor *outputs, size_t output_count);

/* Device tensors of later runs are read and written in this stream's order (a cudaStream_t). */
RUSH_API void rush_context_set_stream(rush_context *context, void *stream);
/* Makes the run in progress fail with RUSH_CANCELLED. Safe from any thread or a signal handler. */
RUSH_API void rush_context_cancel(rush_context *context);

/* `value` is treated as an output of rush_run is. */
RUSH_API rush_status rush_state_read(rush_context *context, const char *name, rush_tensor *value);
RUSH_API rush_status rush_state_write(rush_context *context, const char *name,
                                      const rush_tensor *value);
/* Gives all state its first value. */
RUSH_API rush_status rush_state_reset(rush_context *context);

/* ---- librushlight-compiler only ---- */

typedef struct rush_compile_options {
    size_t size;
    const char *const *backends;        /* --backend */
    const char *target;                 /* --target */
    const char *const *backend_options; /* --backend-option: "KEY=VALUE" */
    const char *const *exclude;         /* --exclude */
    bool no_fallback;                   /* --no-fallback */
    const char *const *shapes;          /* --shape: "INPUT=1x128", perhaps several */
    rush_dtype precision;               /* --precision */
    const rush_load_options *load;
    void (*warn)(void *user, const char *message);
    void *user;                    /* for `warn` and `progress` */
    const char *quantize;          /* --quantize */
    const char *calibration;       /* --calibration: the path of a file or a folder */
    const char *const *keep_float; /* --keep-float */
    double min_snr;                /* --min-snr */
    int threads;                   /* to calibrate on, as in rush_pool_create */
    /* Told how far a stage of quantizing has come or, with a `total` of 0, what it has found.
     * Returns false to cancel. */
    bool (*progress)(void *user, const char *message, size_t done, size_t total);
    rush_dtype kv_cache;                       /* --kv-cache: RUSH_F32, RUSH_F16 or RUSH_I8 */
    const rush_attachment *const *attachments; /* --attach */
} rush_compile_options;

/* Compiles a .pt2 archive. */
RUSH_API rush_status rush_compile(const char *path, const rush_compile_options *options,
                                  rush_program **program);
RUSH_API rush_status rush_compile_memory(const void *bytes, size_t byte_count,
                                         const rush_compile_options *options,
                                         rush_program **program);
/* A new program that has these attachments too, each in place of any of its name. One whose `data`
 * is NULL is only removed. */
RUSH_API rush_status rush_program_attach(const rush_program *program,
                                         const rush_attachment *const *attachments,
                                         const rush_load_options *options, rush_program **result);
/* Replaces `path` in one step, or leaves it as it was. It keeps its mode, and links are followed.
 */
RUSH_API rush_status rush_program_save(const rush_program *program, const char *path);
/* Writes firmware source into `folder`, for a method of fixed sizes (--emit-c). */
RUSH_API rush_status rush_emit_c(const rush_program *program, const char *method,
                                 const char *folder);
/* The same, and says what its arrays take. Code and stack come on top. */
typedef struct rush_firmware_size {
    size_t flash_bytes, ram_bytes;
} rush_firmware_size;
RUSH_API rush_status rush_emit_firmware(const rush_program *program, const char *method,
                                        const char *folder, rush_firmware_size *size);

/* Reports: what the commands of the same names print. Release `*report` with rush_report_free. */

typedef enum rush_format { RUSH_TEXT = 0, RUSH_JSON = 1 } rush_format;

/* A method's inputs, outputs and state, which backend runs each node, and every refusal. */
RUSH_API rush_status rush_explain(const rush_program *program, const char *method,
                                  rush_format format, char **report);
/* The operators that can be imported. With a `backend`, only those that it has kernels for. */
RUSH_API rush_status rush_ops(const char *backend, const rush_load_options *options,
                              rush_format format, char **report);

/* The run that a report is about. */
typedef struct rush_trial {
    size_t size;
    const char *method;
    const rush_tensor *inputs;
    size_t input_count;
    const rush_tensor *expected; /* rush_compare: NULL, or one for each output */
    size_t expected_count;
    bool profile;                      /* rush_bench: time each layer too */
    const rush_program *float_program; /* rush_compare: --float */
} rush_trial;

/* Runs once, and checks each step against the reference kernels. A difference is not a failure.
 * With a `float_program` it finds each layer's noise instead, or if outputs are expected, as well.
 */
RUSH_API rush_status rush_compare(rush_context *context, const rush_trial *trial,
                                  rush_format format, char **report, bool *agrees);
RUSH_API rush_status rush_bench(rush_context *context, const rush_trial *trial, rush_format format,
                                char **report);
/* One HTML page with all of these, and the memory plan. It resets the context's state. */
RUSH_API rush_status rush_explain_html(rush_context *context, const rush_trial *trial,
                                       char **report);
RUSH_API void rush_report_free(char *report);

#ifdef __cplusplus
}
#endif
#endif
