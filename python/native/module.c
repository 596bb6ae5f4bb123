#include "native.h"

static PyObject *exception_for(refit_status status)
{
    const char *name = status == REFIT_INVALID    ? "UsageError"
                       : status == REFIT_MISMATCH ? "MismatchError"
                       : status == REFIT_PEER     ? "PeerError"
                       : status == REFIT_TIMEOUT  ? "RefitTimeout"
                                                  : "RefitError";
    PyObject *errors = PyImport_ImportModule("librefit._errors");
    PyObject *type = errors ? PyObject_GetAttrString(errors, name) : NULL;
    Py_XDECREF(errors);
    return type;
}

PyObject *native_raise(refit_status status, const refit_error *error)
{
    PyObject *type = PyErr_Occurred() ? NULL : exception_for(status);
    if (type)
        PyErr_Format(type, "%s", error->message); /* which replaces bytes that are not UTF-8 */
    Py_XDECREF(type);
    return NULL;
}

bool native_raised(refit_status status)
{
    PyObject *raised, *value, *traceback;
    PyErr_Fetch(&raised, &value, &traceback);
    PyObject *type = raised ? exception_for(status) : NULL;
    bool matches = type && PyErr_GivenExceptionMatches(raised, type);
    Py_XDECREF(type);
    PyErr_Restore(raised, value, traceback);
    return matches;
}

PyObject *native_result(refit_status status, const refit_error *error)
{
    return status == REFIT_OK ? Py_NewRef(Py_None) : native_raise(status, error);
}

PyObject *native_refuse(const char *format, ...)
{
    refit_error error;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error.message, sizeof error.message, format, arguments);
    va_end(arguments);
    return native_raise(REFIT_INVALID, &error);
}

PyObject *native_list(size_t count, PyObject *(*make)(const void *items, size_t index),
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

static PyObject *make_number(const void *numbers, size_t index)
{
    return PyLong_FromLongLong(((const int64_t *)numbers)[index]);
}

PyObject *native_numbers(size_t count, const int64_t *numbers)
{
    return native_list(count, make_number, numbers);
}

/* Takes over `value`. On a failure it drops the dict, and returns NULL. */
static PyObject *with_item(PyObject *dict, const char *key, PyObject *value)
{
    if (!value || PyDict_SetItemString(dict, key, value) < 0)
        Py_CLEAR(dict);
    Py_XDECREF(value);
    return dict;
}

PyObject *native_routes(const uint64_t *route_bytes)
{
    PyObject *routes = PyDict_New();
    for (refit_route route = 0; routes && route < REFIT_ROUTE_COUNT; route++)
        if (route_bytes[route] > 0)
            routes = with_item(routes, refit_route_name(route),
                               PyLong_FromUnsignedLongLong(route_bytes[route]));
    return routes;
}

PyObject *native_phases(const double *phase_seconds)
{
    PyObject *phases = PyDict_New();
    for (refit_phase phase = 0; phases && phase < REFIT_PHASE_COUNT; phase++)
        phases =
            with_item(phases, refit_phase_name(phase), PyFloat_FromDouble(phase_seconds[phase]));
    return phases;
}

void native_free(PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    PyObject_Free(object);
    Py_DECREF(type);
}

static int add_type(PyObject *module, PyType_Spec *spec)
{
    PyObject *type = PyType_FromSpec(spec);
    int result = type ? PyModule_AddType(module, (PyTypeObject *)type) : -1;
    Py_XDECREF(type);
    return result;
}

static int execute(PyObject *module)
{
    bool failed = native_load_tensor_api() < 0 || add_type(module, &native_peer_spec) < 0 ||
                  add_type(module, &native_region_spec) < 0 ||
                  add_type(module, &native_stash_spec) < 0;
    return failed ? -1 : 0;
}

PyMODINIT_FUNC PyInit__native(void)
{
    static PyMethodDef functions[] = {{"fingerprint", native_fingerprint, METH_VARARGS, NULL},
                                      {"memory_report", native_memory_report, METH_O, NULL},
                                      {"capsule", native_capsule, METH_VARARGS, NULL},
                                      {"dtype", native_dtype, METH_O, NULL},
                                      {"offer_pages", native_offer_pages, METH_VARARGS, NULL},
                                      {"walk", native_walk, METH_VARARGS, NULL},
                                      {0}};
    static PyModuleDef_Slot slots[] = {{Py_mod_exec, execute}, {0}};
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "librefit._native",
                                 .m_methods = functions, .m_slots = slots};
    return PyModuleDef_Init(&module);
}
