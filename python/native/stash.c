#include "native.h"

#include <refit/offload.h>

typedef struct stash_object {
    PyObject_HEAD
    refit_stash *stash;
} stash_object;

static PyObject *stash_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    (void)keywords;
    int gpu;
    Py_ssize_t bytes;
    if (!PyArg_ParseTuple(arguments, "in", &gpu, &bytes))
        return NULL;
    stash_object *self = (stash_object *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    refit_error error;
    refit_status status =
        refit_stash_create((refit_memory)gpu, (size_t)bytes, &self->stash, &error);
    if (status == REFIT_OK)
        return (PyObject *)self;
    Py_DECREF(self);
    return native_raise(status, &error);
}

static void stash_dealloc(stash_object *self)
{
    refit_stash_destroy(self->stash);
    native_free((PyObject *)self);
}

static PyObject *stash_copy(stash_object *self, PyObject *arguments)
{
    int inwards;
    Py_ssize_t offset, address, bytes, stream;
    if (!PyArg_ParseTuple(arguments, "pnnnn", &inwards, &offset, &address, &bytes, &stream))
        return NULL;
    refit_error error;
    uint64_t number = 0;
    refit_status status =
        refit_stash_copy(self->stash, inwards ? REFIT_TO_STASH : REFIT_FROM_STASH, (size_t)offset,
                         (void *)address, (size_t)bytes, (void *)stream, &number, &error);
    return status == REFIT_OK ? PyLong_FromUnsignedLongLong(number) : native_raise(status, &error);
}

static PyObject *stash_join(stash_object *self, PyObject *arguments)
{
    unsigned long long number;
    Py_ssize_t stream;
    if (!PyArg_ParseTuple(arguments, "Kn", &number, &stream))
        return NULL;
    refit_error error;
    return native_result(refit_stash_join(self->stash, number, (void *)stream, &error), &error);
}

static PyMethodDef methods[] = {
    {"copy", (PyCFunction)stash_copy, METH_VARARGS, NULL},
    {"join", (PyCFunction)stash_join, METH_VARARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, stash_new}, {Py_tp_dealloc, stash_dealloc}, {Py_tp_methods, methods}, {0}};

PyType_Spec native_stash_spec = {"librefit._native.Stash", sizeof(stash_object), 0,
                                 Py_TPFLAGS_DEFAULT, slots};
