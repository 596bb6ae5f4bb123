#include "native.h"

#include <refit/offload.h>

typedef struct region_object {
    PyObject_HEAD
    refit_region *region;
} region_object;

static PyObject *region_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    (void)keywords;
    Py_ssize_t bytes;
    int memory;
    if (!PyArg_ParseTuple(arguments, "in", &memory, &bytes))
        return NULL;
    region_object *self = (region_object *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    refit_error error;
    refit_status status =
        refit_region_reserve((refit_memory)memory, (size_t)bytes, &self->region, &error);
    if (status == REFIT_OK)
        return (PyObject *)self;
    Py_DECREF(self);
    return native_raise(status, &error);
}

static void region_dealloc(region_object *self)
{
    refit_region_destroy(self->region);
    native_free((PyObject *)self);
}

static PyObject *region_address(region_object *self, PyObject *unused)
{
    (void)unused;
    return PyLong_FromVoidPtr(refit_region_data(self->region));
}

static PyObject *region_store(region_object *self, PyObject *arguments)
{
    Py_ssize_t offset, address, bytes;
    if (!PyArg_ParseTuple(arguments, "nnn", &offset, &address, &bytes))
        return NULL;
    refit_error error;
    PyThreadState *thread = PyEval_SaveThread();
    refit_status status =
        refit_region_store(self->region, (size_t)offset, (void *)address, (size_t)bytes, &error);
    PyEval_RestoreThread(thread);
    return native_result(status, &error);
}

static PyObject *region_discard(region_object *self, PyObject *arguments)
{
    Py_ssize_t offset, bytes;
    if (!PyArg_ParseTuple(arguments, "nn", &offset, &bytes))
        return NULL;
    refit_region_discard(self->region, (size_t)offset, (size_t)bytes);
    Py_RETURN_NONE;
}

static PyObject *region_offload(region_object *self, PyObject *arguments)
{
    int mode;
    const char *folder;
    if (!PyArg_ParseTuple(arguments, "iy", &mode, &folder))
        return NULL;
    refit_error error;
    PyThreadState *thread = PyEval_SaveThread();
    refit_status status = refit_region_offload(self->region, (refit_offload_mode)mode,
                                               folder[0] ? folder : NULL, &error);
    PyEval_RestoreThread(thread);
    return native_result(status, &error);
}

static PyObject *region_restore(region_object *self, PyObject *unused)
{
    (void)unused;
    refit_error error;
    PyThreadState *thread = PyEval_SaveThread();
    refit_status status = refit_region_restore(self->region, &error);
    PyEval_RestoreThread(thread);
    return native_result(status, &error);
}

static PyObject *region_resident(region_object *self, PyObject *unused)
{
    (void)unused;
    return PyLong_FromUnsignedLongLong(refit_region_measure(self->region).resident);
}

static PyMethodDef methods[] = {
    {"offload", (PyCFunction)region_offload, METH_VARARGS, NULL},
    {"restore", (PyCFunction)region_restore, METH_NOARGS, NULL},
    {"resident", (PyCFunction)region_resident, METH_NOARGS, NULL},
    {"address", (PyCFunction)region_address, METH_NOARGS, NULL},
    {"store", (PyCFunction)region_store, METH_VARARGS, NULL},
    {"discard", (PyCFunction)region_discard, METH_VARARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, region_new}, {Py_tp_dealloc, region_dealloc}, {Py_tp_methods, methods}, {0}};

PyType_Spec native_region_spec = {"librefit._native.Region", sizeof(region_object), 0,
                                  Py_TPFLAGS_DEFAULT, slots};
