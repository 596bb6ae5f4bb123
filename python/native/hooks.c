/* The C API's hooks, as calls on the Python object that a push or a pull was given. */
#include "peer.h"

static peer *resume(void *context)
{
    peer *self = context;
    PyEval_RestoreThread(self->thread);
    return self;
}

/* Gives the raised exception's text to the peers, and leaves it raised. */
static void explain_exception(PyObject *(*to_text)(PyObject *), refit_error *error)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    PyObject *text = to_text(value);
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
        explain_exception(PyObject_Repr, error);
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
    if (!native_raised(REFIT_MISMATCH))
        return suspend(error);
    explain_exception(PyObject_Str, error); /* a destination function has refused the update */
    PyEval_SaveThread();
    return REFIT_MISMATCH;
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

static PyObject *make_tensor(const void *tensors, size_t index)
{
    const refit_piece *tensor = (const refit_piece *)tensors + index;
    return Py_BuildValue("sNi", tensor->name, native_numbers((size_t)tensor->ndim, tensor->shape),
                         tensor->dtype);
}

refit_status native_announce(void *context, refit_pieces tensors, bool streams, refit_error *error)
{
    peer *self = resume(context);
    PyObject *list =
        tensors.items ? native_list(tensors.count, make_tensor, tensors.items) : Py_NewRef(Py_None);
    Py_XDECREF(
        PyObject_CallMethod(self->hooks, "announce", "(NN)", list, PyBool_FromLong(streams)));
    return suspend(error);
}

refit_status native_load(void *context, refit_error *error)
{
    peer *self = resume(context);
    Py_XDECREF(PyObject_CallMethod(self->hooks, "load", "(O)", self));
    return suspend(error);
}

refit_status native_next(void *context, refit_piece *tensor, refit_error *error)
{
    peer *self = resume(context);
    Py_CLEAR(self->sight); /* first, so that the stream can use that memory again */
    self->sight = PyObject_CallMethod(self->hooks, "next", NULL);
    if (self->sight && self->sight != Py_None)
        native_read_piece(self->sight, tensor);
    return suspend(error);
}

/* It cannot end the call, so it leaves any exception as it found it, and passes Ctrl-C on. */
void native_log(void *context, refit_log_level level, const char *text)
{
    peer *self = resume(context);
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_XDECREF(
        PyObject_CallMethod(self->hooks, "log", "iN", level, PyUnicode_FromFormat("%s", text)));
    if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt))
        PyErr_SetInterrupt();
    else if (PyErr_Occurred())
        PyErr_WriteUnraisable(self->hooks);
    PyErr_Restore(type, value, traceback);
    PyEval_SaveThread();
}
