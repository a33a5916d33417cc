/* Runs .rush files for tests/harness/emulated.py, over standard input and output.
 *
 * It first writes the Isa that it uses. Each request is a path, a number of threads, a method, its
 * inputs and all state. Each reply is a message; if that is empty, the outputs and the inputs; and
 * all state. Numbers are int64; a text is its length and its bytes; a tensor is its
 * rank, its shape and its bytes. A context lasts until another path is named. */
#include "base/os/process.h"
#include "base/processor.h"
#include "rushlight.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct Loaded {
    char *path;
    rush_program *program;
    rush_context *context;
} Loaded;

static void must(rush_status status) {
    if (status) {
        fprintf(stderr, "%s\n", rush_status_message(status));
        exit(1);
    }
}

/* With a zero after them. The end of the input ends the runner. */
static void *read_bytes(size_t count) {
    void *bytes = calloc(count + 1, 1);
    if (!bytes || fread(bytes, 1, count, stdin) != count)
        _Exit(!feof(stdin));
    return bytes;
}

static int64_t read_number(void) {
    int64_t *bytes = read_bytes(sizeof *bytes), number = *bytes;
    free(bytes);
    return number;
}

static size_t tensor_bytes(const rush_tensor *tensor) {
    size_t bytes = rush_dtype_size(tensor->dtype);
    for (int axis = 0; axis < tensor->rank; axis++)
        bytes *= (size_t)tensor->shape[axis];
    return bytes;
}

static rush_tensor read_tensor(rush_dtype dtype) {
    rush_tensor tensor = {.size = sizeof tensor, .dtype = dtype, .rank = (int32_t)read_number()};
    for (int axis = 0; axis < tensor.rank; axis++)
        tensor.shape[axis] = read_number();
    tensor.data = read_bytes(tensor_bytes(&tensor));
    return tensor;
}

static void write_number(int64_t number) {
    fwrite(&number, sizeof number, 1, stdout);
}

static void write_tensor(const rush_tensor *tensor) {
    write_number(tensor->rank);
    for (int axis = 0; axis < tensor->rank; axis++)
        write_number(tensor->shape[axis]);
    if (tensor_bytes(tensor))
        fwrite(tensor->data, 1, tensor_bytes(tensor), stdout);
}

/* The custom operator of the golden files. */
static const char *twice(void *user, const rush_tensor *const *inputs, size_t input_count,
                         rush_tensor *const *outputs, size_t output_count) {
    (void)user, (void)input_count, (void)output_count;
    for (size_t i = 0; i < tensor_bytes(inputs[0]) / sizeof(float); i++)
        ((float *)outputs[0]->data)[i] = 2 * ((const float *)inputs[0]->data)[i];
    return NULL;
}

static void load(Loaded *loaded) {
    char *path = read_bytes((size_t)read_number());
    rush_context_options options = {.size = sizeof options, .threads = (int)read_number()};
    if (!loaded->path || strcmp(loaded->path, path) != 0) {
        rush_context_destroy(loaded->context);
        rush_program_close(loaded->program);
        static const rush_custom_op op = {sizeof op, "golden.twice.default", .run = twice};
        rush_load_options known = {sizeof known,
                                   .custom_ops = (const rush_custom_op *[]){&op, NULL}};
        must(rush_program_open(path, &known, &loaded->program));
        must(rush_context_create(loaded->program, &options, &loaded->context));
    }
    free(loaded->path);
    loaded->path = path;
}

static void read_state(const Loaded *loaded) {
    const rush_tensor_info *info;
    for (size_t i = 0; (info = rush_program_state(loaded->program, i)); i++) {
        rush_tensor value = read_tensor(info->dtype);
        must(rush_state_write(loaded->context, info->name, &value));
        free(value.data);
    }
}

static void write_state(const Loaded *loaded) {
    const rush_tensor_info *info;
    for (size_t i = 0; (info = rush_program_state(loaded->program, i)); i++) {
        rush_tensor value = {.size = sizeof value};
        must(rush_state_read(loaded->context, info->name, &value));
        write_tensor(&value);
    }
}

static void call(const Loaded *loaded) {
    char *name = read_bytes((size_t)read_number());
    const rush_method_info *method;
    must(rush_program_find_method(loaded->program, name, &method));
    size_t count = method->output_count + method->input_count;
    rush_tensor *outputs = calloc(count + 1, sizeof *outputs);
    if (!outputs)
        exit(1);
    rush_tensor *inputs = outputs + method->output_count;
    for (size_t i = 0; i < method->output_count; i++)
        outputs[i].size = sizeof *outputs;
    for (size_t i = 0; i < method->input_count; i++)
        inputs[i] = read_tensor(method->inputs[i]->dtype);
    read_state(loaded);

    rush_status status =
        rush_run(loaded->context, name, inputs, method->input_count, outputs, method->output_count);
    const char *message = status ? rush_status_message(status) : "";
    write_number((int64_t)strlen(message));
    fputs(message, stdout);
    for (size_t i = 0; !status && i < count; i++)
        write_tensor(&outputs[i]);
    write_state(loaded);

    rush_status_free(status);
    for (size_t i = 0; i < method->input_count; i++)
        free(inputs[i].data);
    free(outputs);
    free(name);
}

int main(int argc, char **argv) {
    process_begin(&argc, &argv);
    Processor processor;
    must(processor_detect(&processor));
    write_number(processor.isa);
    for (Loaded loaded = {0}; fflush(stdout) == 0;) {
        load(&loaded);
        call(&loaded);
    }
    return 1;
}
