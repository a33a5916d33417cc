/* Contexts: running a method, and reading and writing state. Python sees to it that one thread
 * at a time uses a context. */
#include "native.h"

#include "base/checksum.h"
#include "base/os/process.h"
#include "runtime/runtime.h"

#include <stdatomic.h>

#define CONTEXT_CAPSULE "rushlight.context"

static int parse_context(PyObject *capsule, void *context) {
    return (*(rush_context **)context = PyCapsule_GetPointer(capsule, CONTEXT_CAPSULE)) != NULL;
}

static void destroy_context(PyObject *capsule) {
    rush_context_destroy(PyCapsule_GetPointer(capsule, CONTEXT_CAPSULE));
    Py_DECREF((PyObject *)PyCapsule_GetContext(capsule));
}

static PyObject *create_context(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *owner = NULL;
    rush_context_options options = {.size = sizeof options};
    rush_context *source = NULL, *context = NULL;
    if (!PyArg_ParseTuple(arguments, "Oi|O&", &owner, &options.threads, parse_context, &source) ||
        !program_of(owner))
        return NULL;
    rush_status status = source ? rush_context_clone(source, &options, &context)
                                : rush_context_create(program_of(owner), &options, &context);
    if (status)
        return raise_status(status);
    PyObject *capsule = PyCapsule_New(context, CONTEXT_CAPSULE, destroy_context);
    if (capsule)
        PyCapsule_SetContext(capsule, Py_NewRef(owner));
    else
        rush_context_destroy(context);
    return capsule;
}

/* Python's own handler only sets a flag, which nothing reads until the run returns. So this one
 * stands in for it while the main thread runs; a signal handler can be reached by no other means
 * than a static. */
static rush_context *_Atomic main_thread_context;

static void cancel_on_interrupt(int number) {
    rush_context *context = main_thread_context;
    if (context)
        rush_context_cancel(context);
    PyErr_SetInterruptEx(number);
}

typedef struct PythonCall {
    rush_context *context;
    const char *method;
    rush_tensor *tensors; /* the inputs, then the outputs */
    size_t input_count, output_count;
    void *stream;
    int interruptible;
} PythonCall;

/* False, having raised, if the run failed. */
static bool run_without_gil(const PythonCall *call) {
    rush_context *outer = NULL; /* a custom operator may itself run a program */
    Interrupts pythons;
    if (call->interruptible) {
        outer = atomic_exchange(&main_thread_context, call->context);
        interrupts_divert(cancel_on_interrupt, &pythons);
    }
    rush_context_set_stream(call->context, call->stream);
    PyThreadState *thread = PyEval_SaveThread();
    rush_status status = rush_run(call->context, call->method, call->tensors, call->input_count,
                                  call->tensors + call->input_count, call->output_count);
    PyEval_RestoreThread(thread);
    if (call->interruptible) {
        interrupts_restore(&pythons);
        main_thread_context = outer;
    }
    if (status && !PyErr_Occurred())
        PyErr_CheckSignals();
    if (status)
        raise_status(status);
    return !status;
}

static PyObject *run(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PythonCall call = {0};
    PyObject *inputs = NULL, *outputs = NULL, *stream = NULL;
    if (!PyArg_ParseTuple(arguments, "O&sO!O!O!p", parse_context, &call.context, &call.method,
                          &PyList_Type, &inputs, &PyList_Type, &outputs, &PyLong_Type, &stream,
                          &call.interruptible))
        return NULL;
    Py_ssize_t input_count = PyList_Size(inputs), count = input_count + PyList_Size(outputs);
    call.input_count = (size_t)input_count;
    call.output_count = (size_t)(count - input_count);
    call.tensors = PyMem_Calloc((size_t)count, sizeof *call.tensors);
    Py_buffer *buffers = PyMem_Calloc((size_t)count, sizeof *buffers);
    bool ok = call.tensors && buffers;
    if (!ok)
        PyErr_NoMemory();

    for (Py_ssize_t i = 0; ok && i < count; i++) {
        bool is_output = i >= input_count;
        PyObject *operand =
            is_output ? PyList_GetItem(outputs, i - input_count) : PyList_GetItem(inputs, i);
        ok = parse_tensor(operand, is_output, &call.tensors[i], &buffers[i]);
    }
    call.stream = ok ? PyLong_AsVoidPtr(stream) : NULL;
    ok = ok && run_without_gil(&call);
    PyObject *lent = ok ? PyList_New(0) : NULL;
    for (Py_ssize_t i = input_count; lent && i < count; i++)
        if (PyLong_Check(PyList_GetItem(outputs, i - input_count)))
            append_or_clear(&lent, build_view(&call.tensors[i]));

    for (Py_ssize_t i = 0; buffers && i < count; i++)
        PyBuffer_Release(&buffers[i]);
    PyMem_Free(buffers);
    PyMem_Free(call.tensors);
    return lent;
}

/* `type` begins with NumPy's dtype and the library's name for it. False, with no exception, unless
 * the array is dense, aligned and of that type. */
static bool bind_array(PyObject *array, PyObject *type, rush_tensor *tensor, Py_buffer *buffer) {
    static PyObject *attribute;
    if (!attribute)
        attribute = PyUnicode_InternFromString("dtype");
    *tensor = (rush_tensor){.size = sizeof *tensor};
    PyObject *dtype = attribute ? PyObject_GetAttr(array, attribute) : NULL;
    bool typed = dtype && PyObject_RichCompareBool(dtype, PyTuple_GetItem(type, 0), Py_EQ) == 1;
    Py_XDECREF(dtype);
    if (!typed || PyObject_GetBuffer(array, buffer, PyBUF_ND) < 0 ||
        !parse_dtype(PyTuple_GetItem(type, 1), &tensor->dtype)) {
        PyErr_Clear();
        return false;
    }
    tensor->data = buffer->buf;
    tensor->capacity = (size_t)buffer->len;
    tensor->rank = buffer->ndim;
    for (int axis = 0; axis < buffer->ndim && axis < RUSH_MAX_RANK; axis++)
        tensor->shape[axis] = buffer->shape[axis];
    return buffer->ndim <= RUSH_MAX_RANK && (uintptr_t)buffer->buf % (size_t)buffer->itemsize == 0;
}

/* The usual call, with none of the Python that `run` needs before and after it, which takes as long
 * as a small model does. */
static PyObject *run_arrays(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                            Py_ssize_t Py_UNUSED(count)) {
    enum { MOST = 16 };
    PyObject *signature = arguments[1], *values = arguments[2];
    PyObject *array_type = PyTuple_GetItem(signature, 1), *empty = PyTuple_GetItem(signature, 2);
    PyObject *inputs = PyTuple_GetItem(signature, 3), *outputs = PyTuple_GetItem(signature, 4);
    Py_ssize_t input_count = PyTuple_Size(inputs), count = input_count + PyTuple_Size(outputs);
    if (count > MOST || PyTuple_Size(values) != input_count)
        return Py_NewRef(Py_None);
    rush_tensor tensors[MOST];
    Py_buffer buffers[MOST];
    PyObject *results = PyList_New(count - input_count);
    Py_ssize_t bound = 0;
    bool fits = results != NULL;
    for (; fits && bound < count; bound++) {
        bool is_input = bound < input_count;
        PyObject *type = is_input ? PyTuple_GetItem(inputs, bound)
                                  : PyTuple_GetItem(outputs, bound - input_count);
        PyObject *array = is_input ? PyTuple_GetItem(values, bound)
                                   : PyObject_Call(empty, PyTuple_GetItem(type, 2), NULL);
        if (!is_input)
            PyList_SetItem(results, bound - input_count, array);
        buffers[bound].obj = NULL;
        fits = array && (PyObject *)Py_TYPE(array) == array_type &&
               bind_array(array, type, &tensors[bound], &buffers[bound]);
    }
    PythonCall call = {.method = PyBytes_AsString(PyTuple_GetItem(signature, 0)),
                       .tensors = tensors,
                       .input_count = (size_t)input_count,
                       .output_count = (size_t)(count - input_count),
                       .interruptible = arguments[3] == Py_True};
    if (fits && parse_context(arguments[0], &call.context))
        run_without_gil(&call);
    while (bound > 0)
        PyBuffer_Release(&buffers[--bound]);
    if (fits && !PyErr_Occurred())
        return results;
    Py_XDECREF(results);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *compare(PyObject *Py_UNUSED(module), PyObject *arguments) {
    rush_context *context = NULL;
    rush_trial trial = {.size = sizeof trial};
    PyObject *inputs = NULL, *float_program = NULL;
    int as_json = 0;
    if (!PyArg_ParseTuple(arguments, "O&sO!Op", parse_context, &context, &trial.method,
                          &PyList_Type, &inputs, &float_program, &as_json) ||
        !(trial.float_program = program_of(float_program)))
        return NULL;
    size_t count = trial.input_count = (size_t)PyList_Size(inputs);
    rush_tensor *tensors = PyMem_Calloc(count, sizeof *tensors);
    Py_buffer *buffers = PyMem_Calloc(count, sizeof *buffers);
    bool ok = (tensors && buffers) || PyErr_NoMemory();
    for (size_t i = 0; ok && i < count; i++)
        ok = parse_tensor(PyList_GetItem(inputs, (Py_ssize_t)i), false, &tensors[i], &buffers[i]);

    PyObject *text = NULL;
    if (ok) {
        char *report = NULL;
        bool agrees;
        trial.inputs = tensors;
        PyThreadState *thread = PyEval_SaveThread();
        rush_status status =
            rush_compare(context, &trial, as_json ? RUSH_JSON : RUSH_TEXT, &report, &agrees);
        PyEval_RestoreThread(thread);
        text = build_report(status, report);
    }
    for (size_t i = 0; buffers && i < count; i++)
        PyBuffer_Release(&buffers[i]);
    PyMem_Free(buffers);
    PyMem_Free(tensors);
    return text;
}

static PyObject *read_state(PyObject *Py_UNUSED(module), PyObject *arguments) {
    rush_context *context = NULL;
    const char *name = NULL;
    if (!PyArg_ParseTuple(arguments, "O&s", parse_context, &context, &name))
        return NULL;
    rush_tensor value = {.size = sizeof value};
    rush_status status = rush_state_read(context, name, &value);
    return status ? raise_status(status) : build_view(&value);
}

static PyObject *write_state(PyObject *Py_UNUSED(module), PyObject *arguments) {
    rush_context *context = NULL;
    const char *name = NULL;
    PyObject *operand = NULL;
    rush_tensor value;
    Py_buffer buffer = {0};
    if (!PyArg_ParseTuple(arguments, "O&sO", parse_context, &context, &name, &operand))
        return NULL;
    bool parsed = parse_tensor(operand, false, &value, &buffer);
    rush_status status = parsed ? rush_state_write(context, name, &value) : NULL;
    PyBuffer_Release(&buffer);
    if (status)
        return raise_status(status);
    return parsed ? Py_NewRef(Py_None) : NULL;
}

static PyObject *reset_state(PyObject *Py_UNUSED(module), PyObject *capsule) {
    rush_context *context = NULL;
    if (!parse_context(capsule, &context))
        return NULL;
    rush_status status = rush_state_reset(context);
    return status ? raise_status(status) : Py_NewRef(Py_None);
}

/* `ranges` holds an array of Bytes. */
static PyObject *fingerprint(PyObject *Py_UNUSED(module), PyObject *arguments) {
    rush_context *context = NULL;
    const char *ranges = NULL;
    Py_ssize_t length = 0;
    if (!PyArg_ParseTuple(arguments, "O&y#", parse_context, &context, &ranges, &length))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    uint64_t sum = checksum_ranges((const Bytes *)ranges, (size_t)length / sizeof(Bytes),
                                   context_pool(context));
    PyEval_RestoreThread(thread);
    return PyLong_FromUnsignedLongLong(sum);
}

PyMethodDef context_functions[] = {
    {"create_context", create_context, METH_VARARGS, NULL},
    {"run", run, METH_VARARGS, NULL},
    {"run_arrays", (PyCFunction)(void (*)(void))run_arrays, METH_FASTCALL, NULL},
    {"compare", compare, METH_VARARGS, NULL},
    {"read_state", read_state, METH_VARARGS, NULL},
    {"write_state", write_state, METH_VARARGS, NULL},
    {"reset_state", reset_state, METH_O, NULL},
    {"fingerprint", fingerprint, METH_VARARGS, NULL},
    {0},
};
