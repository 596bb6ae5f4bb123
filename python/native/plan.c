#include "peer.h"

#include <string.h>

static PyObject *make_row(const void *rows, size_t index)
{
    const refit_plan_row *row = (const refit_plan_row *)rows + index;
    return Py_BuildValue("NsiiK", native_routes(row->route_bytes), row->engine, row->receiver,
                         row->sender, row->staging_bytes);
}

PyObject *native_plan(const refit_plan *plan, const char *mismatches)
{
    char *table = refit_plan_format(plan);
    if (!table)
        return PyErr_NoMemory();
    PyObject *result =
        Py_BuildValue("NsN", native_list(plan->count, make_row, plan->rows), table,
                      PyUnicode_DecodeUTF8(mismatches, (Py_ssize_t)strlen(mismatches), "replace"));
    free(table);
    return result;
}
