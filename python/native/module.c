#include "native.h"

PyObject *native_raise(refit_status status, const refit_error *error)
{
    if (PyErr_Occurred())
        return NULL;
    const char *name = status == REFIT_INVALID    ? "UsageError"
                       : status == REFIT_MISMATCH ? "MismatchError"
                       : status == REFIT_PEER     ? "PeerError"
                       : status == REFIT_TIMEOUT  ? "RefitTimeout"
                                                  : "RefitError";
    PyObject *errors = PyImport_ImportModule("librefit._errors");
    PyObject *type = errors ? PyObject_GetAttrString(errors, name) : NULL;
    if (type)
        PyErr_Format(type, "%s", error->message); /* which replaces bytes that are not UTF-8 */
    Py_XDECREF(type);
    Py_XDECREF(errors);
    return NULL;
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
                                      {"dtype", native_dtype, METH_O, NULL},
                                      {0}};
    static PyModuleDef_Slot slots[] = {{Py_mod_exec, execute}, {0}};
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "librefit._native",
                                 .m_methods = functions, .m_slots = slots};
    return PyModuleDef_Init(&module);
}
