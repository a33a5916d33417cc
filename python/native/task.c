/* rushlight_tasks.h. Python sees to it that one thread at a time uses a task. */
#include "native.h"

#include "rushlight_tasks.h"

#define TASK_CAPSULE "rushlight.task"

typedef struct PythonTask {
    rush_task *handle;
    PyObject *program, *progress; /* the second is borrowed for one call, or NULL */
} PythonTask;

static int parse_task(PyObject *capsule, void *task) {
    return (*(PythonTask **)task = PyCapsule_GetPointer(capsule, TASK_CAPSULE)) != NULL;
}

static void destroy_task(PyObject *capsule) {
    PythonTask *task = PyCapsule_GetPointer(capsule, TASK_CAPSULE);
    rush_task_destroy(task->handle);
    Py_DECREF(task->program);
    PyMem_Free(task);
}

/* An exception, such as KeyboardInterrupt, stays set on this thread for raise_status to find. */
static bool call_progress(void *user, size_t done, size_t total) {
    const PythonTask *task = user;
    PyGILState_STATE gil = PyGILState_Ensure();
    if (PyErr_CheckSignals() == 0 && task->progress && task->progress != Py_None)
        Py_XDECREF(
            PyObject_CallFunction(task->progress, "nn", (Py_ssize_t)done, (Py_ssize_t)total));
    bool goes_on = !PyErr_Occurred();
    PyGILState_Release(gil);
    return goes_on;
}

/* Gives `result`, which it steals, unless there was a failure. */
static PyObject *unless_failed(rush_status status, PyObject *result) {
    if (!status)
        return result;
    Py_XDECREF(result);
    return raise_status(status);
}

static PyObject *create_task(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *program = NULL;
    rush_context_options context = {.size = sizeof context};
    rush_task_options options = {sizeof options, &context, .progress = call_progress};
    if (!PyArg_ParseTuple(arguments, "Oiz", &program, &context.threads, &options.pixels) ||
        !program_of(program))
        return NULL;
    PythonTask *task = options.user = PyMem_Malloc(sizeof *task);
    PyObject *capsule = task ? PyCapsule_New(task, TASK_CAPSULE, destroy_task) : NULL;
    if (!capsule) {
        PyMem_Free(task);
        return PyErr_NoMemory();
    }
    *task = (PythonTask){.program = Py_NewRef(program)};
    return unless_failed(rush_task_create(program_of(program), &options, &task->handle), capsule);
}

static PyObject *describe_task(PyObject *Py_UNUSED(module), PyObject *capsule) {
    PythonTask *task = NULL;
    if (!parse_task(capsule, &task))
        return NULL;
    const rush_task_info *info = rush_task_describe(task->handle);
    const rush_sampling *s = &info->sampling;
    PyObject *labels = PyList_New(0);
    for (size_t i = 0; labels && info->labels && i < info->width; i++)
        append_or_clear(&labels, PyUnicode_FromString(info->labels[i]));
    return Py_BuildValue("szNNnnN(dndd)", info->name, info->method, PyBool_FromLong(info->sees),
                         PyBool_FromLong(info->chats), (Py_ssize_t)info->context,
                         (Py_ssize_t)info->width, labels, s->temperature, (Py_ssize_t)s->top_k,
                         s->top_p, s->repetition_penalty);
}

/* ---- Text. Tokens come and go as the bytes of int32s. ---- */

static PyObject *build_tokens(const int32_t *tokens, size_t count) {
    return PyBytes_FromStringAndSize((const char *)tokens, (Py_ssize_t)(count * sizeof *tokens));
}

static PyObject *tokenize(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PythonTask *task = NULL;
    const rush_tokenizer *tokenizer = NULL;
    const char *text = NULL;
    Py_ssize_t length = 0;
    unsigned flags = 0;
    if (!PyArg_ParseTuple(arguments, "O&y#I", parse_task, &task, &text, &length, &flags))
        return NULL;
    int32_t *tokens = NULL;
    size_t count = 0;
    PyThreadState *thread = PyEval_SaveThread();
    rush_status status = rush_task_tokenizer(task->handle, &tokenizer);
    if (!status)
        status = rush_tokenize(tokenizer, text, (size_t)length, flags, &tokens, &count);
    PyEval_RestoreThread(thread);
    PyObject *result = status ? raise_status(status) : build_tokens(tokens, count);
    rush_tasks_free(tokens);
    return result;
}

static PyObject *detokenize(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PythonTask *task = NULL;
    const rush_tokenizer *tokenizer = NULL;
    const int32_t *tokens = NULL;
    Py_ssize_t bytes = 0;
    if (!PyArg_ParseTuple(arguments, "O&y#", parse_task, &task, &tokens, &bytes))
        return NULL;
    char *text = NULL;
    size_t length = 0;
    rush_status status = rush_task_tokenizer(task->handle, &tokenizer);
    if (!status)
        status = rush_detokenize(tokenizer, tokens, (size_t)bytes / sizeof *tokens, &text, &length);
    PyObject *result =
        status ? raise_status(status) : PyUnicode_FromStringAndSize(text, (Py_ssize_t)length);
    rush_tasks_free(text);
    return result;
}

/* Messages are each one's role and text in turn, which is how a list of rush_message lies. */
static PyObject *generate(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PythonTask *task = NULL;
    rush_sampling s = {.size = sizeof s};
    rush_generation g = {sizeof g, .sampling = &s};
    const char *const *turns = NULL;
    Py_ssize_t length = 0, bytes = 0;
    int raw = 0, seeded = 0;
    bool parsed = PyArg_ParseTuple(arguments, "O&z#pO&z#nO&(dndd)pK", parse_task, &task, &g.prompt,
                                   &length, &raw, parse_strings, &turns, &g.tokens, &bytes,
                                   &g.max_tokens, parse_strings, &g.stops, &s.temperature, &s.top_k,
                                   &s.top_p, &s.repetition_penalty, &seeded, &s.seed);
    rush_status status = NULL;
    if (parsed) {
        g.raw = raw;
        s.seeded = seeded;
        g.token_count = (size_t)bytes / sizeof *g.tokens;
        g.messages = g.prompt || g.tokens ? NULL : (const rush_message *)turns;
        while (turns[2 * g.message_count])
            g.message_count++;
        PyThreadState *thread = PyEval_SaveThread();
        status = rush_generate(task->handle, &g);
        PyEval_RestoreThread(thread);
    }
    PyMem_Free((void *)turns);
    PyMem_Free((void *)g.stops);
    size_t count = 0;
    const int32_t *prompt = parsed ? rush_prompt_tokens(task->handle, &count) : NULL;
    return parsed ? unless_failed(status, build_tokens(prompt, count)) : NULL;
}

static PyObject *generate_next(PyObject *Py_UNUSED(module), PyObject *capsule) {
    PythonTask *task = NULL;
    if (!parse_task(capsule, &task))
        return NULL;
    rush_piece piece;
    PyThreadState *thread = PyEval_SaveThread();
    rush_status status = rush_generate_next(task->handle, &piece);
    PyEval_RestoreThread(thread);
    return status ? raise_status(status)
                  : Py_BuildValue("sii", piece.text, piece.token, (int)piece.ending);
}

/* ---- Sound and pictures ---- */

static bool collect_segment(void *list, const rush_segment *segment) {
    PyGILState_STATE gil = PyGILState_Ensure();
    append_or_clear(list, Py_BuildValue("dds", segment->start, segment->end, segment->text));
    PyGILState_Release(gil);
    return *(PyObject **)list != NULL;
}

static PyObject *transcribe(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PythonTask *task = NULL;
    PyObject *progress = NULL, *list = NULL;
    rush_sound sound = {.size = sizeof sound};
    rush_transcription request = {sizeof request, .segment = collect_segment, .user = &list};
    Py_ssize_t length = 0, bytes = 0;
    int times = 0;
    if (!PyArg_ParseTuple(arguments, "O&(z#z#nii)zpO", parse_task, &task, &sound.path, &length,
                          &sound.samples, &bytes, &sound.frames, &sound.channels, &sound.rate,
                          &request.language, &times, &progress) ||
        !(list = PyList_New(0)))
        return NULL;
    request.times = times;
    task->progress = progress;
    PyThreadState *thread = PyEval_SaveThread();
    rush_status status = rush_transcribe(task->handle, &sound, &request);
    PyEval_RestoreThread(thread);
    task->progress = NULL;
    return unless_failed(status, list);
}

static PyObject *prepare(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PythonTask *task = NULL;
    const char *path = NULL, *name = NULL;
    if (!PyArg_ParseTuple(arguments, "O&ys", parse_task, &task, &path, &name))
        return NULL;
    const rush_method_info *method = NULL;
    rush_status status = rush_program_find_method(program_of(task->program), name, &method);
    if (status || !method->input_count)
        return raise_status(
            status ? status : rush_status_create(RUSH_INVALID_ARGUMENT, "the model has no inputs"));
    const rush_tensor_info *input = (method->size_count ? method->sizes[0] : method)->inputs[0];
    rush_tensor tensor;
    PyThreadState *thread = PyEval_SaveThread();
    status = rush_task_describe(task->handle)->hears
                 ? rush_prepare_sound(task->handle, &(rush_sound){sizeof(rush_sound), .path = path},
                                      &tensor)
                 : rush_prepare_picture(task->handle, path, input, &tensor);
    PyEval_RestoreThread(thread);
    return status ? raise_status(status) : build_view(&tensor);
}

/* Of texts, or of pictures' paths, into a table that has a row for each. */
static PyObject *score(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PythonTask *task = NULL;
    const char *const *subjects = NULL;
    PyObject *progress = NULL;
    Py_buffer table;
    if (!PyArg_ParseTuple(arguments, "O&O&w*O", parse_task, &task, parse_strings, &subjects, &table,
                          &progress)) {
        PyMem_Free((void *)subjects);
        return NULL;
    }
    const rush_task_info *info = rush_task_describe(task->handle);
    size_t count = (size_t)PyTuple_Size(PyTuple_GetItem(arguments, 1)), cut = 0;
    task->progress = progress;
    PyThreadState *thread = PyEval_SaveThread();
    rush_status status =
        info->sees ? NULL : rush_score_texts(task->handle, subjects, count, table.buf, &cut);
    for (size_t i = 0; info->sees && !status && i < count; i++) {
        status =
            rush_score_picture(task->handle, subjects[i], (float *)table.buf + i * info->width);
        if (!status && !call_progress(task, i + 1, count))
            status = rush_status_create(RUSH_CANCELLED, "cancelled");
    }
    PyEval_RestoreThread(thread);
    task->progress = NULL;
    PyBuffer_Release(&table);
    PyMem_Free((void *)subjects);
    return status ? raise_status(status) : PyLong_FromSize_t(cut);
}

PyMethodDef task_functions[] = {
    {"create_task", create_task, METH_VARARGS, NULL},
    {"describe_task", describe_task, METH_O, NULL},
    {"tokenize", tokenize, METH_VARARGS, NULL},
    {"detokenize", detokenize, METH_VARARGS, NULL},
    {"generate", generate, METH_VARARGS, NULL},
    {"generate_next", generate_next, METH_O, NULL},
    {"transcribe", transcribe, METH_VARARGS, NULL},
    {"prepare", prepare, METH_VARARGS, NULL},
    {"score", score, METH_VARARGS, NULL},
    {0},
};
