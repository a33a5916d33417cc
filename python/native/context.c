/* Contexts: running a method, and reading and writing state. Python sees to it that one thread
 * at a time uses a context. */
#include "native.h"

#include <signal.h>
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
    if (!PyArg_ParseTuple(arguments, "Oi", &owner, &options.threads) || !program_of(owner))
        return NULL;
    rush_context *context = NULL;
    rush_status status = rush_context_create(program_of(owner), &options, &context);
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

typedef struct Call {
    rush_context *context;
    const char *method;
    rush_tensor *tensors; /* the inputs, then the outputs */
    size_t input_count, output_count;
    int interruptible;
} Call;

static rush_status run_without_gil(const Call *call) {
    rush_context *outer = NULL; /* a custom operator may itself run a program */
    struct sigaction ours = {.sa_handler = cancel_on_interrupt, .sa_flags = SA_ONSTACK}, pythons;
    if (call->interruptible) {
        outer = atomic_exchange(&main_thread_context, call->context);
        sigaction(SIGINT, &ours, &pythons);
    }
    PyThreadState *thread = PyEval_SaveThread();
    rush_status status = rush_run(call->context, call->method, call->tensors, call->input_count,
                                  call->tensors + call->input_count, call->output_count);
    PyEval_RestoreThread(thread);
    if (call->interruptible) {
        sigaction(SIGINT, &pythons, NULL);
        main_thread_context = outer;
    }
    if (status && !PyErr_Occurred())
        PyErr_CheckSignals();
    return status;
}

static PyObject *run(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Call call = {0};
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
    if (ok) {
        rush_context_set_stream(call.context, PyLong_AsVoidPtr(stream));
        rush_status status = run_without_gil(&call);
        if (status)
            raise_status(status);
        ok = !status;
    }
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

PyMethodDef context_functions[] = {
    {"create_context", create_context, METH_VARARGS, NULL},
    {"run", run, METH_VARARGS, NULL},
    {"compare", compare, METH_VARARGS, NULL},
    {"read_state", read_state, METH_VARARGS, NULL},
    {"write_state", write_state, METH_VARARGS, NULL},
    {"reset_state", reset_state, METH_O, NULL},
    {0},
};
