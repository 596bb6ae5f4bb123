/* Walking a module's tree. It is done on every update, and Python would take longer over it than
 * the update does over the weights. */
#include "native.h"

#define DEEPEST 500

enum {
    PARAMETERS,
    BUFFERS,
    NON_PERSISTENT,
    MODULES,
    FIELDS
};

typedef struct walk {
    PyObject *fields[FIELDS];
    PyObject *preparer; /* None to leave out the children */
    PyObject *outline, *tensors;
} walk;

static PyObject *table_of(const walk *w, PyObject *module, int field)
{
    PyObject *table = PyObject_GenericGetAttr(module, w->fields[field]); /* not `__getattr__` */
    if (!table || PyDict_CheckExact(table))
        return table;
    PyObject *items = PyMapping_Items(table); /* in its own order, as for a scripted module */
    PyObject *dict =
        items ? PyObject_CallFunctionObjArgs((PyObject *)&PyDict_Type, items, NULL) : NULL;
    Py_XDECREF(items);
    Py_DECREF(table);
    return dict;
}

static int is_non_persistent(const walk *w, PyObject *module, PyObject *name)
{
    PyObject *names = PyObject_GetAttr(module, w->fields[NON_PERSISTENT]);
    int found = names ? PySequence_Contains(names, name) : -1;
    Py_XDECREF(names);
    return found;
}

static bool add_module(const walk *w, PyObject *module, int depth);

static bool add_member(const walk *w, PyObject *module, int field, PyObject *name, PyObject *member,
                       int depth)
{
    int left_out = member == Py_None  ? 1
                   : field == BUFFERS ? is_non_persistent(w, module, name)
                                      : 0;
    if (left_out != 0)
        return left_out > 0;
    return PyList_Append(w->outline, name) == 0 &&
           (field == MODULES ? add_module(w, member, depth + 1)
                             : PyList_Append(w->tensors, member) == 0);
}

static bool add_members(const walk *w, PyObject *module, int field, int depth)
{
    PyObject *table = table_of(w, module, field), *name, *member;
    bool good = table;
    for (Py_ssize_t at = 0; good && PyDict_Next(table, &at, &name, &member);) {
        Py_INCREF(member); /* preparing it may run any code */
        good = add_member(w, module, field, name, member, depth);
        Py_DECREF(member);
    }
    Py_XDECREF(table);
    return good;
}

static bool prepare(const walk *w, PyObject *module)
{
    PyObject *step = PyObject_CallFunctionObjArgs(w->preparer, Py_TYPE(module), NULL);
    PyObject *result =
        step && step != Py_None ? PyObject_CallFunctionObjArgs(step, module, NULL) : NULL;
    Py_XDECREF(result);
    Py_XDECREF(step);
    return !PyErr_Occurred();
}

static bool add_module(const walk *w, PyObject *module, int depth)
{
    if (depth > DEEPEST)
        return native_refuse("modules are nested more than %d deep, or one contains itself",
                             DEEPEST);
    bool descends = w->preparer != Py_None;
    return (!descends || prepare(w, module)) &&
           PyList_Append(w->outline, (PyObject *)Py_TYPE(module)) == 0 &&
           add_members(w, module, PARAMETERS, depth) && add_members(w, module, BUFFERS, depth) &&
           (!descends || add_members(w, module, MODULES, depth)) &&
           PyList_Append(w->outline, Py_None) == 0;
}

PyObject *native_walk(PyObject *self, PyObject *arguments)
{
    (void)self;
    static const char *const fields[FIELDS] = {"_parameters", "_buffers",
                                               "_non_persistent_buffers_set", "_modules"};
    PyObject *module, *preparer;
    if (!PyArg_ParseTuple(arguments, "OO", &module, &preparer))
        return NULL;
    walk w = {.preparer = preparer, .outline = PyList_New(0), .tensors = PyList_New(0)};
    for (int field = 0; field < FIELDS; field++)
        w.fields[field] = PyUnicode_InternFromString(fields[field]);
    PyObject *result = !PyErr_Occurred() && add_module(&w, module, 0)
                           ? Py_BuildValue("NO", PyList_AsTuple(w.outline), w.tensors)
                           : NULL;
    for (int field = 0; field < FIELDS; field++)
        Py_XDECREF(w.fields[field]);
    Py_XDECREF(w.outline);
    Py_XDECREF(w.tensors);
    return result;
}
