/* Programs: compiling, opening, saving and describing them. */
#include "native.h"

#include "runtime/runtime.h"

#define PROGRAM_CAPSULE "rushlight.program"

typedef struct PythonProgram {
    rush_program *handle;
    PyObject *arguments; /* keeps alive the bytes, names and callables that `handle` points to */
    rush_load_options load;
    rush_custom_op *custom_ops;
} PythonProgram;

rush_program *program_of(PyObject *capsule) {
    const PythonProgram *program = PyCapsule_GetPointer(capsule, PROGRAM_CAPSULE);
    return program ? program->handle : NULL;
}

static int parse_program(PyObject *capsule, void *handle) {
    return (*(rush_program **)handle = program_of(capsule)) != NULL;
}

static PyObject *build_views(const rush_tensor *const *tensors, size_t count) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++)
        append_or_clear(&list, tensors[i] ? build_view(tensors[i]) : Py_NewRef(Py_None));
    return list;
}

static bool is_among(const rush_tensor *tensor, rush_tensor *const *list, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (list[i] == tensor)
            return true;
    return false;
}

/* An exception stays set on this thread, for raise_status to find when the run has failed. */
static const char *call_custom_op(void *callable, const rush_tensor *const *inputs,
                                  size_t input_count, rush_tensor *const *outputs,
                                  size_t output_count) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *written = PyList_New(0);
    size_t result_count = output_count;
    for (size_t i = 0; i < input_count; i++) {
        if (!is_among(inputs[i], outputs, output_count))
            continue;
        result_count--;
        if (written)
            append_or_clear(&written, PyLong_FromSize_t(i));
    }
    PyObject *result = PyObject_CallFunction(
        callable, "NNN", build_views(inputs, input_count),
        build_views((const rush_tensor *const *)outputs, result_count), written);
    const char *failure = result ? NULL : "its Python function failed";
    Py_XDECREF(result);
    PyGILState_Release(gil);
    return failure;
}

/* A converter: a tuple of (name, schema or None, callable), into a PythonProgram. */
static int parse_custom_ops(PyObject *pairs, void *address) {
    PythonProgram *program = address;
    Py_ssize_t count = PyTuple_Size(pairs);
    if (count < 0)
        return 0;
    const rush_custom_op **list = PyMem_Calloc((size_t)count + 1, sizeof(rush_custom_op *));
    program->load.custom_ops = list;
    program->custom_ops = PyMem_Calloc((size_t)count, sizeof *program->custom_ops);
    if (!list || !program->custom_ops) {
        PyErr_NoMemory();
        return 0;
    }
    for (Py_ssize_t i = 0; i < count; i++) {
        rush_custom_op *op = &program->custom_ops[i];
        *op = (rush_custom_op){.size = sizeof *op, .run = call_custom_op};
        if (!PyArg_ParseTuple(PyTuple_GetItem(pairs, i), "szO", &op->name, &op->schema, &op->user))
            return 0;
        list[i] = op;
    }
    return 1;
}

static void destroy_program(PyObject *capsule) {
    PythonProgram *program = PyCapsule_GetPointer(capsule, PROGRAM_CAPSULE);
    if (program->handle)
        rush_program_close(program->handle);
    PyMem_Free((void *)program->load.plugins);
    PyMem_Free((void *)program->load.custom_ops);
    PyMem_Free(program->custom_ops);
    Py_DECREF(program->arguments);
    PyMem_Free(program);
}

/* The capsule that owns a new, empty `*program`. */
static PyObject *new_program(PyObject *arguments, PythonProgram **program) {
    *program = PyMem_Malloc(sizeof **program);
    PyObject *capsule = *program ? PyCapsule_New(*program, PROGRAM_CAPSULE, destroy_program) : NULL;
    if (!capsule) {
        PyMem_Free(*program);
        return PyErr_NoMemory();
    }
    **program =
        (PythonProgram){.arguments = Py_NewRef(arguments), .load.size = sizeof(rush_load_options)};
    return capsule;
}

static PyObject *open_program(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PythonProgram *program = NULL;
    PyObject *capsule = new_program(arguments, &program);
    const char *source = NULL;
    Py_ssize_t length = 0;
    int is_path = 0;
    if (!capsule ||
        !PyArg_ParseTuple(arguments, "y#pO&O&", &source, &length, &is_path, parse_strings,
                          &program->load.plugins, parse_custom_ops, program)) {
        Py_XDECREF(capsule);
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    rush_status status = is_path ? rush_program_open(source, &program->load, &program->handle)
                                 : rush_program_open_memory(source, (size_t)length, &program->load,
                                                            &program->handle);
    PyEval_RestoreThread(thread);
    if (!status)
        return capsule;
    Py_DECREF(capsule);
    return raise_status(status);
}

/* A converter: a tuple of (name, bytes or None), to a list that is freed as parse_strings' is. */
static int parse_attachments(PyObject *pairs, void *address) {
    Py_ssize_t count = PyTuple_Size(pairs);
    if (count < 0)
        return 0;
    rush_attachment **list =
        PyMem_Calloc((size_t)count + 1, sizeof(rush_attachment *) + sizeof(rush_attachment));
    if (!(*(rush_attachment ***)address = list)) {
        PyErr_NoMemory();
        return 0;
    }
    for (Py_ssize_t i = 0, length = 0; i < count; i++) {
        list[i] = (rush_attachment *)(list + count + 1) + i;
        if (!PyArg_ParseTuple(PyTuple_GetItem(pairs, i), "sz#", &list[i]->name, &list[i]->data,
                              &length))
            return 0;
        list[i]->size = sizeof *list[i];
        list[i]->byte_count = (size_t)length;
    }
    return 1;
}

static PyObject *attach(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PythonProgram *program = NULL;
    PyObject *capsule = new_program(arguments, &program);
    rush_program *source = NULL;
    const rush_attachment *const *list = NULL;
    bool parsed = capsule && PyArg_ParseTuple(arguments, "O&O&O&O&", parse_program, &source,
                                              parse_attachments, &list, parse_strings,
                                              &program->load.plugins, parse_custom_ops, program);
    rush_status status =
        parsed ? rush_program_attach(source, list, &program->load, &program->handle) : NULL;
    PyMem_Free((void *)list);
    if (parsed) { /* the source may go */
        Py_DECREF(program->arguments);
        program->arguments = Py_NewRef(PyTuple_GetItem(arguments, 3));
    }
    if (!parsed || status)
        Py_CLEAR(capsule);
    return status ? raise_status(status) : capsule;
}

static PyObject *attachment_names(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const rush_program *program = program_of(capsule);
    PyObject *list = program ? PyList_New(0) : NULL;
    for (size_t i = 0; list && rush_program_attachment(program, i); i++)
        append_or_clear(&list, PyUnicode_FromString(rush_program_attachment(program, i)->name));
    return list;
}

static PyObject *read_attachment(PyObject *Py_UNUSED(module), PyObject *arguments) {
    rush_program *program = NULL;
    Py_ssize_t index = 0;
    if (!PyArg_ParseTuple(arguments, "O&n", parse_program, &program, &index))
        return NULL;
    const rush_attachment *found = rush_program_attachment(program, (size_t)index);
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, found ? (Py_ssize_t)found->byte_count : 0);
    rush_status status =
        bytes ? rush_program_read_attachment(program, (size_t)index, PyBytes_AsString(bytes))
              : NULL;
    if (status)
        Py_CLEAR(bytes);
    return status ? raise_status(status) : bytes;
}

typedef struct Listeners {
    PyObject *warnings, *progress;
} Listeners;

/* An exception, such as KeyboardInterrupt, stays set on this thread for raise_status to find. */
static bool call_progress(void *listeners, const char *message, size_t done, size_t total) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *result = PyObject_CallFunction(((Listeners *)listeners)->progress, "ynn", message,
                                             (Py_ssize_t)done, (Py_ssize_t)total);
    bool called = result != NULL;
    Py_XDECREF(result);
    PyGILState_Release(gil);
    return called;
}

static void collect_warning(void *listeners, const char *message) {
    PyObject *list = ((Listeners *)listeners)->warnings;
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *result = PyObject_CallMethod(list, "append", "y", message);
    if (!result)
        PyErr_WriteUnraisable(list);
    Py_XDECREF(result);
    PyGILState_Release(gil);
}

static PyObject *compile_program(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PythonProgram *program = NULL;
    PyObject *capsule = new_program(arguments, &program);
    if (!capsule)
        return NULL;
    Listeners listeners = {0};
    rush_compile_options options = {.size = sizeof options,
                                    .load = &program->load,
                                    .warn = collect_warning,
                                    .progress = call_progress,
                                    .user = &listeners};
    Py_ssize_t path_length = 0;
    const char *source = NULL;
    Py_ssize_t length = 0;
    int is_path = 0, no_fallback = 0;
    rush_status status = NULL;
    bool parsed = PyArg_ParseTuple(
        arguments, "y#pO&O&O&zO&O&pO&O&zz#O&diOOO&|O&", &source, &length, &is_path, parse_strings,
        &program->load.plugins, parse_custom_ops, program, parse_strings, &options.backends,
        &options.target, parse_strings, &options.backend_options, parse_strings, &options.exclude,
        &no_fallback, parse_strings, &options.shapes, parse_dtype, &options.precision,
        &options.quantize, &options.calibration, &path_length, parse_strings, &options.keep_float,
        &options.min_snr, &options.threads, &listeners.warnings, &listeners.progress,
        parse_attachments, &options.attachments, parse_dtype, &options.kv_cache);
    if (parsed) {
        options.no_fallback = no_fallback;
        /* The compiled program points into the custom operators, but not into the archive. */
        Py_DECREF(program->arguments);
        program->arguments = Py_NewRef(PyTuple_GetItem(arguments, 3));
        PyThreadState *thread = PyEval_SaveThread();
        status = is_path ? rush_compile(source, &options, &program->handle)
                         : rush_compile_memory(source, (size_t)length, &options, &program->handle);
        PyEval_RestoreThread(thread);
    }
    PyMem_Free((void *)options.backends);
    PyMem_Free((void *)options.backend_options);
    PyMem_Free((void *)options.exclude);
    PyMem_Free((void *)options.shapes);
    PyMem_Free((void *)options.keep_float);
    PyMem_Free((void *)options.attachments);
    if (!parsed || status)
        Py_CLEAR(capsule);
    return status ? raise_status(status) : capsule;
}

static PyObject *save(PyObject *Py_UNUSED(module), PyObject *arguments) {
    rush_program *program = NULL;
    const char *path = NULL;
    if (!PyArg_ParseTuple(arguments, "O&y", parse_program, &program, &path))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    rush_status status = rush_program_save(program, path);
    PyEval_RestoreThread(thread);
    return status ? raise_status(status) : Py_NewRef(Py_None);
}

static PyObject *emit_c(PyObject *Py_UNUSED(module), PyObject *arguments) {
    rush_program *program = NULL;
    const char *method = NULL, *folder = NULL;
    if (!PyArg_ParseTuple(arguments, "O&zy", parse_program, &program, &method, &folder))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    rush_status status = rush_emit_c(program, method, folder);
    PyEval_RestoreThread(thread);
    return status ? raise_status(status) : Py_NewRef(Py_None);
}

static PyObject *program_bytes(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const rush_program *program = program_of(capsule);
    if (!program)
        return NULL;
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)program_byte_count(program));
    rush_status status = bytes ? program_copy_bytes(program, PyBytes_AsString(bytes)) : NULL;
    if (!status)
        return bytes;
    Py_DECREF(bytes);
    return raise_status(status);
}

PyObject *build_report(rush_status status, char *report) {
    if (status)
        return raise_status(status);
    PyObject *text = PyUnicode_DecodeUTF8(report, (Py_ssize_t)strlen(report), "replace");
    rush_report_free(report);
    return text;
}

static PyObject *operators(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    char *report = NULL;
    rush_status status = rush_ops(NULL, NULL, RUSH_JSON, &report);
    return build_report(status, report);
}

static PyObject *explain(PyObject *Py_UNUSED(module), PyObject *arguments) {
    rush_program *program = NULL;
    const char *method = NULL;
    int as_json = 0;
    if (!PyArg_ParseTuple(arguments, "O&zp", parse_program, &program, &method, &as_json))
        return NULL;
    char *report = NULL;
    rush_status status = rush_explain(program, method, as_json ? RUSH_JSON : RUSH_TEXT, &report);
    return build_report(status, report);
}

static PyObject *build_info(const rush_tensor_info *info) {
    return Py_BuildValue("ssNNN", info->name, rush_dtype_name(info->dtype),
                         build_shape(info->min_shape, info->rank),
                         build_shape(info->max_shape, info->rank), PyBool_FromLong(info->written));
}

static PyObject *build_infos(const rush_tensor_info *const *infos, size_t count) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++)
        append_or_clear(&list, build_info(infos[i]));
    return list;
}

static PyObject *methods(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const rush_program *program = program_of(capsule);
    PyObject *list = program ? PyList_New(0) : NULL;
    for (size_t i = 0; list && rush_program_method(program, i); i++) {
        const rush_method_info *method = rush_program_method(program, i);
        append_or_clear(&list, Py_BuildValue("sNNs", method->name,
                                             build_infos(method->inputs, method->input_count),
                                             build_infos(method->outputs, method->output_count),
                                             method->structure));
    }
    return list;
}

static PyObject *states(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const rush_program *program = program_of(capsule);
    PyObject *list = program ? PyList_New(0) : NULL;
    for (size_t i = 0; list && rush_program_state(program, i); i++)
        append_or_clear(&list, build_info(rush_program_state(program, i)));
    return list;
}

static PyObject *notices(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const rush_program *program = program_of(capsule);
    PyObject *list = program ? PyList_New(0) : NULL;
    for (size_t i = 0; list && rush_program_notice(program, i); i++)
        append_or_clear(&list, PyUnicode_FromString(rush_program_notice(program, i)));
    return list;
}

static PyObject *verify(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const rush_program *program = program_of(capsule);
    if (!program)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    rush_status status = rush_program_verify(program);
    PyEval_RestoreThread(thread);
    return status ? raise_status(status) : Py_NewRef(Py_None);
}

static PyObject *limit_memory(PyObject *Py_UNUSED(module), PyObject *number) {
    size_t bytes = PyLong_AsSize_t(number);
    if (PyErr_Occurred())
        return NULL;
    rush_limit_memory(bytes);
    Py_RETURN_NONE;
}

PyMethodDef program_functions[] = {
    {"open_program", open_program, METH_VARARGS, NULL},
    {"compile_program", compile_program, METH_VARARGS, NULL},
    {"attach", attach, METH_VARARGS, NULL},
    {"attachment_names", attachment_names, METH_O, NULL},
    {"read_attachment", read_attachment, METH_VARARGS, NULL},
    {"save", save, METH_VARARGS, NULL},
    {"emit_c", emit_c, METH_VARARGS, NULL},
    {"program_bytes", program_bytes, METH_O, NULL},
    {"operators", operators, METH_NOARGS, NULL},
    {"explain", explain, METH_VARARGS, NULL},
    {"methods", methods, METH_O, NULL},
    {"states", states, METH_O, NULL},
    {"verify", verify, METH_O, NULL},
    {"limit_memory", limit_memory, METH_O, NULL},
    {"notices", notices, METH_O, NULL},
    {0},
};
