/* rushlight._native: rushlight.h as Python sees it. _native.pyi describes its functions. */
#pragma once

#include <Python.h>

#include "rushlight.h"

#include <string.h>

/* ---- convert.c ---- */

/* Frees `status`, raises it as rushlight.Error, and returns NULL. An exception that is already
 * set becomes its cause, or stays in its place if it is one like KeyboardInterrupt. */
PyObject *raise_status(rush_status status);

/* A converter for PyArg_ParseTuple: PyTorch's name for a type, to a rush_dtype. */
int parse_dtype(PyObject *name, void *dtype);
/* A converter: a tuple of bytes, to an array that ends with NULL and points into the tuple. The
 * caller frees the array with PyMem_Free, even if parsing fails. */
int parse_strings(PyObject *tuple, void *strings);
/* From an Operand, or from the device alone for an output that is to be lent. The caller
 * releases `buffer`, which starts zeroed, when it is done with the tensor. */
bool parse_tensor(PyObject *operand, bool writable, rush_tensor *tensor, Py_buffer *buffer);

PyObject *build_shape(const int64_t *shape, int32_t rank);
/* A View, which is valid for as long as the tensor's memory is. */
PyObject *build_view(const rush_tensor *tensor);
/* Steals `item`, which may be NULL. On failure `*list` is cleared. */
void append_or_clear(PyObject **list, PyObject *item);

/* ---- program.c ---- */

rush_program *program_of(PyObject *capsule);
/* Frees `report`, or raises `status`. */
PyObject *build_report(rush_status status, char *report);
extern PyMethodDef program_functions[];

/* ---- context.c ---- */

extern PyMethodDef context_functions[];

/* ---- task.c ---- */

extern PyMethodDef task_functions[];
