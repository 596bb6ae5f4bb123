#include "peer.h"

static const refit_plugin *plugin(void)
{
    return refit_plugin_table(REFIT_PLUGIN_VERSION);
}

/* The patterns borrow from the list. */
static bool read_patterns(PyObject *list, const char **patterns, size_t *count)
{
    *count = (size_t)PyList_Size(list);
    if (*count > REFIT_MAX_SKIP_PATTERNS)
        return native_refuse("too many patterns; use wildcards");
    for (size_t i = 0; i < *count; i++)
        if (!PyArg_Parse(PyList_GetItem(list, (Py_ssize_t)i), "s", &patterns[i]))
            return false;
    return true;
}

/* `role` is a receiver's (engine, whether it loads), or a sender's (receivers, bucket_bytes). */
static bool open_peer(peer *self, const refit_options *options, const char *key, PyObject *role)
{
    refit_error error;
    refit_status status;
    if (PyTuple_Size(role) > 0 && PyUnicode_Check(PyTuple_GetItem(role, 0))) {
        refit_receiver_config config = {.size = sizeof config,
                                        .options = *options,
                                        .stream = native_stream,
                                        .key = key,
                                        .log = native_log};
        int loads;
        if (!PyArg_ParseTuple(role, "sp", &config.engine, &loads))
            return false;
        config.announce = loads ? native_announce : NULL;
        config.load = loads ? native_load : NULL;
        status = plugin()->open(&config, &self->receiver, &error);
    } else {
        refit_sender_config config = {.size = sizeof config,
                                      .options = *options,
                                      .stream = native_stream,
                                      .key = key,
                                      .log = native_log};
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
    const char *key;
    PyObject *role, *piece_list, *skip_list;
    if (!PyArg_ParseTuple(arguments, "OOyziidO!", &role, &piece_list, &options.endpoint, &key,
                          &options.rank, &options.world_size, &options.timeout, &PyList_Type,
                          &skip_list) ||
        !read_patterns(skip_list, patterns, &options.skip_count))
        return NULL;
    refit_piece *pieces = native_pieces(piece_list, &options.pieces.count);
    PyObject *self = pieces ? PyType_GenericAlloc(type, 0) : NULL;
    options.pieces.items = pieces;
    options.hooks = (refit_hooks){
        .context = self, .describe = native_describe, .interrupted = native_interrupted};
    if (self && !open_peer((peer *)self, &options, key, role))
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
    if (!self->hooks)
        close_now(self);
    Py_RETURN_NONE;
}

/* Releases the GIL, unless it raises. */
static bool enter(peer *self, bool open, PyObject *hooks)
{
    if (!open || self->closing)
        return native_refuse("it is closed");
    if (self->hooks)
        return native_refuse("another push or pull is still running on it");
    self->hooks = hooks;
    self->thread = PyEval_SaveThread();
    return true;
}

static PyObject *outcome(refit_status status, const refit_report *report, const refit_error *error)
{
    if (status == REFIT_NO_UPDATE)
        return Py_NewRef(Py_None);
    if (status != REFIT_OK)
        return native_raise(status, error);
    return Py_BuildValue("NLKdKisN", native_routes(report->route_bytes), report->version,
                         report->bytes, report->seconds, report->staging_bytes, report->receivers,
                         report->why, native_phases(report->phase_seconds));
}

/* Ends a call, once the GIL is held again. */
static PyObject *leave(peer *self, PyObject *result)
{
    PyMem_Free(self->pieces);
    self->pieces = NULL;
    Py_CLEAR(self->sight);
    self->hooks = NULL;
    if (self->closing)
        close_now(self);
    return result;
}

static PyObject *peer_push(peer *self, PyObject *arguments)
{
    const char *patterns[REFIT_MAX_SKIP_PATTERNS];
    refit_push_options options = {.size = sizeof options, .only = patterns, .context = self};
    PyObject *hooks, *only, *outline;
    int verifies;
    if (!PyArg_ParseTuple(arguments, "OLO!Op", &hooks, &options.version, &PyList_Type, &only,
                          &outline, &verifies) ||
        !read_patterns(only, patterns, &options.only_count))
        return NULL;
    refit_piece *pieces =
        outline == Py_None ? NULL : native_pieces(outline, &options.outline.count);
    if (PyErr_Occurred() || !enter(self, self->sender, hooks)) {
        PyMem_Free(pieces);
        return NULL;
    }
    options.verify = verifies;
    options.outline.items = pieces;
    options.next = pieces ? native_next : NULL;
    refit_error error;
    const refit_report *report = NULL;
    refit_status status = refit_sender_push_with(self->sender, &options, &report, &error);
    PyEval_RestoreThread(self->thread);
    PyMem_Free(pieces);
    return leave(self, outcome(status, report, &error));
}

static PyObject *peer_verify(peer *self, PyObject *hooks)
{
    if (!enter(self, self->sender, hooks))
        return NULL;
    refit_error error;
    refit_status status = refit_sender_verify(self->sender, &error);
    PyEval_RestoreThread(self->thread);
    return leave(self, native_result(status, &error));
}

static PyObject *peer_plan(peer *self, PyObject *hooks)
{
    if (!enter(self, self->sender, hooks))
        return NULL;
    refit_error error;
    const refit_plan *plan = NULL;
    refit_status status = refit_sender_plan(self->sender, &plan, &error);
    PyEval_RestoreThread(self->thread);
    return leave(self, plan ? native_plan(plan, status == REFIT_OK ? "" : error.message)
                            : native_raise(status, &error));
}

static PyObject *peer_pull(peer *self, PyObject *arguments)
{
    PyObject *hooks;
    double wait;
    if (!PyArg_ParseTuple(arguments, "Od", &hooks, &wait) || !enter(self, self->receiver, hooks))
        return NULL;
    refit_error error;
    const refit_report *report = NULL;
    refit_status status = plugin()->pull(self->receiver, wait, &report, &error);
    PyEval_RestoreThread(self->thread);
    return leave(self, outcome(status, report, &error));
}

static PyObject *peer_next(peer *self, PyObject *unused)
{
    (void)unused;
    if (!self->receiver)
        return native_refuse("it is closed");
    refit_error error;
    const refit_parcel *parcel = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    refit_status status = plugin()->next(self->receiver, &parcel, &error);
    PyEval_RestoreThread(thread);
    if (!parcel)
        return native_result(status, &error);
    return Py_BuildValue("n(sNi)", (Py_ssize_t)parcel->index, parcel->name,
                         native_numbers((size_t)parcel->ndim, parcel->extent), parcel->dtype);
}

static PyObject *peer_fetch(peer *self, PyObject *address)
{
    void *data = PyLong_AsVoidPtr(address);
    if (PyErr_Occurred())
        return NULL;
    if (!self->receiver)
        return native_refuse("it is closed");
    refit_error error;
    PyThreadState *thread = PyEval_SaveThread();
    refit_status status = plugin()->fetch(self->receiver, data, &error);
    PyEval_RestoreThread(thread);
    return native_result(status, &error);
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
    {"verify", (PyCFunction)peer_verify, METH_O, NULL},
    {"plan", (PyCFunction)peer_plan, METH_O, NULL},
    {"next", (PyCFunction)peer_next, METH_NOARGS, NULL},
    {"fetch", (PyCFunction)peer_fetch, METH_O, NULL},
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
