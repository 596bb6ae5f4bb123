/* A sender or a receiver. The GIL is held only inside the hooks. */
#include "native.h"

#include <refit/plugin.h>
#include <refit/sender.h>

typedef struct peer {
    PyObject_HEAD
    refit_sender *sender;
    refit_receiver *receiver;
    bool closing; /* close came during a call, which will finish the job */

    /* As last read from the receiver. The weights outlive it, and so does their state. */
    refit_state state;
    int64_t version;

    /* Set during a push or a pull. */
    PyObject *look;
    PyObject *sight; /* what `look` gave, which keeps the tensors alive */
    refit_piece *pieces;
    PyThreadState *thread;
} peer;

static const refit_plugin *plugin(void)
{
    return refit_plugin_table(REFIT_PLUGIN_VERSION);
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

static refit_status describe(void *context, refit_pieces *pieces, refit_error *error)
{
    peer *self = context;
    PyEval_RestoreThread(self->thread);
    self->sight = PyObject_CallNoArgs(self->look);
    PyObject *list = self->sight ? PyTuple_GetItem(self->sight, 1) : NULL;
    if (list && list != Py_None)
        pieces->items = self->pieces = native_pieces(list, &pieces->count);
    bool failed = PyErr_Occurred();
    if (failed)
        explain_exception(error);
    PyEval_SaveThread();
    return failed ? REFIT_INVALID : REFIT_OK;
}

static bool interrupted(void *context)
{
    peer *self = context;
    PyEval_RestoreThread(self->thread);
    if (PyErr_CheckSignals() == 0 && self->closing)
        native_refuse("it was closed during the call");
    bool stop = PyErr_Occurred();
    PyEval_SaveThread();
    return stop;
}

/* The patterns borrow from the list. */
static bool read_patterns(PyObject *list, const char **patterns, size_t *count)
{
    *count = (size_t)PyList_Size(list);
    if (*count > REFIT_MAX_SKIP_PATTERNS)
        return native_refuse("too many skip patterns; use wildcards");
    for (size_t i = 0; i < *count; i++)
        if (!PyArg_Parse(PyList_GetItem(list, (Py_ssize_t)i), "s", &patterns[i]))
            return false;
    return true;
}

/* `role` is an engine's name, or a sender's (receivers, bucket_bytes). */
static bool open_peer(peer *self, const refit_options *options, PyObject *role)
{
    refit_error error;
    refit_status status;
    if (PyUnicode_Check(role)) {
        refit_receiver_config config = {sizeof config, *options, NULL};
        if (!PyArg_Parse(role, "s", &config.engine))
            return false;
        status = plugin()->open(&config, &self->receiver, &error);
    } else {
        refit_sender_config config = {sizeof config, *options, 0, 0};
        if (!PyArg_ParseTuple(role, "iL", &config.receivers, &config.bucket_bytes))
            return false;
        status = refit_sender_open(&config, &self->sender, &error);
    }
    return status == REFIT_OK || native_raise(status, &error);
}

static PyObject *peer_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    (void)keywords;
    const char *patterns[REFIT_MAX_SKIP_PATTERNS];
    refit_options options = {.skip = patterns};
    PyObject *role, *piece_list, *skip_list;
    if (!PyArg_ParseTuple(arguments, "OOyiidO!", &role, &piece_list, &options.endpoint,
                          &options.rank, &options.world_size, &options.timeout, &PyList_Type,
                          &skip_list) ||
        !read_patterns(skip_list, patterns, &options.skip_count))
        return NULL;
    refit_piece *pieces = native_pieces(piece_list, &options.pieces.count);
    PyObject *self = pieces ? PyType_GenericAlloc(type, 0) : NULL;
    options.pieces.items = pieces;
    options.hooks =
        (refit_hooks){.context = self, .describe = describe, .interrupted = interrupted};
    if (self && !open_peer((peer *)self, &options, role))
        Py_CLEAR(self);
    PyMem_Free(pieces);
    return self;
}

static void read_state(peer *self)
{
    if (self->receiver)
        self->state = plugin()->state(self->receiver, &self->version);
}

static void close_now(peer *self)
{
    read_state(self);
    refit_sender *sender = self->sender;
    refit_receiver *receiver = self->receiver;
    self->sender = NULL;
    self->receiver = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    refit_sender_close(sender);
    plugin()->close(receiver);
    PyEval_RestoreThread(thread);
}

static void peer_dealloc(peer *self)
{
    close_now(self);
    native_free((PyObject *)self);
}

static PyObject *peer_close(peer *self, PyObject *unused)
{
    (void)unused;
    self->closing = true;
    if (!self->look)
        close_now(self);
    Py_RETURN_NONE;
}

/* Releases the GIL, unless it raises. */
static bool enter(peer *self, bool open, PyObject *look)
{
    if (!open || self->closing)
        return native_refuse("it is closed");
    if (self->look)
        return native_refuse("another push or pull is still running on it");
    self->look = look;
    self->thread = PyEval_SaveThread();
    return true;
}

static PyObject *used_routes(const refit_report *report)
{
    static const char *const names[REFIT_ROUTE_COUNT] = {
        [REFIT_ROUTE_DIRECT] = "direct", [REFIT_ROUTE_BUCKET] = "bucket"};
    PyObject *routes = PyDict_New();
    for (int route = 0; routes && route < REFIT_ROUTE_COUNT; route++) {
        if (report->route_bytes[route] == 0)
            continue;
        PyObject *bytes = PyLong_FromUnsignedLongLong(report->route_bytes[route]);
        if (!bytes || PyDict_SetItemString(routes, names[route], bytes) < 0)
            Py_CLEAR(routes);
        Py_XDECREF(bytes);
    }
    return routes;
}

static PyObject *leave(peer *self, refit_status status, const refit_report *report,
                       const refit_error *error)
{
    PyEval_RestoreThread(self->thread);
    PyObject *result = NULL;
    if (status == REFIT_NO_UPDATE)
        result = Py_NewRef(Py_None);
    else if (status != REFIT_OK)
        native_raise(status, error);
    else
        result =
            Py_BuildValue("NLKdKis", used_routes(report), report->version, report->bytes,
                          report->seconds, report->staging_bytes, report->receivers, report->why);
    PyMem_Free(self->pieces);
    self->pieces = NULL;
    Py_CLEAR(self->sight);
    self->look = NULL;
    if (self->closing)
        close_now(self);
    return result;
}

static PyObject *peer_push(peer *self, PyObject *arguments)
{
    PyObject *look;
    long long version;
    if (!PyArg_ParseTuple(arguments, "OL", &look, &version) || !enter(self, self->sender, look))
        return NULL;
    refit_error error;
    const refit_report *report = NULL;
    refit_status status = refit_sender_push(self->sender, version, &report, &error);
    return leave(self, status, report, &error);
}

static PyObject *peer_pull(peer *self, PyObject *arguments)
{
    PyObject *look;
    double wait;
    if (!PyArg_ParseTuple(arguments, "Od", &look, &wait) || !enter(self, self->receiver, look))
        return NULL;
    refit_error error;
    const refit_report *report = NULL;
    refit_status status = plugin()->pull(self->receiver, wait, &report, &error);
    return leave(self, status, report, &error);
}

static PyObject *peer_state(peer *self, PyObject *unused)
{
    (void)unused;
    read_state(self);
    if (self->state == REFIT_READY)
        return Py_BuildValue("sL", "ready", self->version);
    return Py_BuildValue("sO", self->state == REFIT_TORN ? "torn" : "empty", Py_None);
}

static PyObject *peer_invalidate(peer *self, PyObject *unused)
{
    (void)unused;
    if (self->receiver)
        plugin()->invalidate(self->receiver);
    self->state = REFIT_EMPTY;
    Py_RETURN_NONE;
}

static PyObject *peer_fileno(peer *self, PyObject *unused)
{
    (void)unused;
    return self->receiver ? PyLong_FromLong(plugin()->fileno(self->receiver))
                          : native_refuse("it is closed");
}

static PyMethodDef methods[] = {
    {"push", (PyCFunction)peer_push, METH_VARARGS, NULL},
    {"pull", (PyCFunction)peer_pull, METH_VARARGS, NULL},
    {"state", (PyCFunction)peer_state, METH_NOARGS, NULL},
    {"invalidate", (PyCFunction)peer_invalidate, METH_NOARGS, NULL},
    {"fileno", (PyCFunction)peer_fileno, METH_NOARGS, NULL},
    {"close", (PyCFunction)peer_close, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, peer_new}, {Py_tp_dealloc, peer_dealloc}, {Py_tp_methods, methods}, {0}};

PyType_Spec native_peer_spec = {"librefit._native.Peer", sizeof(peer), 0, Py_TPFLAGS_DEFAULT,
                                slots};
