/* The C API's hooks, as calls on the Python object that a push or a pull was given. */
#include "peer.h"

static peer *resume(void *context)
{
    peer *self = context;
    PyEval_RestoreThread(self->thread);
    return self;
}

/* Gives the raised exception's text to the peers, and leaves it raised. */
static void explain_exception(refit_error *error)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    PyObject *text = PyObject_Repr(value);
    const char *utf8 = text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
    snprintf(error->message, sizeof error->message, "%s", utf8 ? utf8 : "an exception");
    Py_XDECREF(text);
    PyErr_Restore(type, value, traceback);
}

/* Ends a hook that can fail. */
static refit_status suspend(refit_error *error)
{
    bool failed = PyErr_Occurred();
    if (failed)
        explain_exception(error);
    PyEval_SaveThread();
    return failed ? REFIT_INVALID : REFIT_OK;
}

refit_status native_describe(void *context, refit_pieces *pieces, refit_error *error)
{
    peer *self = resume(context);
    self->sight = PyObject_CallMethod(self->hooks, "look", NULL);
    PyObject *list = self->sight ? PyTuple_GetItem(self->sight, 1) : NULL;
    if (list && list != Py_None)
        pieces->items = self->pieces = native_pieces(list, &pieces->count);
    return suspend(error);
}

bool native_interrupted(void *context)
{
    peer *self = resume(context);
    if (!PyErr_Occurred() && PyErr_CheckSignals() == 0 && self->closing)
        native_refuse("it was closed during the call");
    bool stop = PyErr_Occurred();
    PyEval_SaveThread();
    return stop;
}

void *native_stream(void *context, refit_memory gpu)
{
    peer *self = resume(context);
    PyObject *handle = PyObject_CallMethod(self->hooks, "stream", "i", gpu - REFIT_CUDA);
    void *stream = handle ? PyLong_AsVoidPtr(handle) : NULL;
    Py_XDECREF(handle);
    if (PyErr_Occurred()) /* the default stream would be a guess, so the call must end */
        stream = REFIT_NO_STREAM;
    PyEval_SaveThread();
    return stream;
}

/* A list of `count` items, each made by `make`. */
static PyObject *list_of(size_t count, PyObject *(*make)(const void *items, size_t index),
                         const void *items)
{
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t index = 0; list && index < count; index++) {
        PyObject *item = make(items, index);
        if (!item || PyList_SetItem(list, (Py_ssize_t)index, item) < 0)
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *make_extent(const void *shape, size_t dim)
{
    return PyLong_FromLongLong(((const int64_t *)shape)[dim]);
}

static PyObject *make_tensor(const void *tensors, size_t index)
{
    const refit_piece *tensor = (const refit_piece *)tensors + index;
    return Py_BuildValue("sNi", tensor->name,
                         list_of((size_t)tensor->ndim, make_extent, tensor->shape), tensor->dtype);
}

static PyObject *make_index(const void *indexes, size_t index)
{
    return PyLong_FromSize_t(((const size_t *)indexes)[index]);
}

refit_status native_announce(void *context, refit_pieces tensors, refit_error *error)
{
    peer *self = resume(context);
    PyObject *list = list_of(tensors.count, make_tensor, tensors.items);
    Py_XDECREF(PyObject_CallMethod(self->hooks, "announce", "(N)", list));
    return suspend(error);
}

refit_status native_load(void *context, const size_t *delivered, size_t count, refit_error *error)
{
    peer *self = resume(context);
    PyObject *list = list_of(count, make_index, delivered);
    Py_XDECREF(PyObject_CallMethod(self->hooks, "load", "(NO)", list, self));
    return suspend(error);
}
