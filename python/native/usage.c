#include "native.h"

#include <refit/usage.h>

static bool add_framework_figures(refit_device_usage *gpu, PyObject *ask)
{
    PyObject *pair = PyObject_CallFunction(ask, "i", gpu->memory - REFIT_CUDA);
    bool read =
        pair && (pair == Py_None || PyArg_ParseTuple(pair, "LL", &gpu->allocated, &gpu->reserved));
    Py_XDECREF(pair);
    return read;
}

static PyObject *format_both(refit_memory_report *report, PyObject *ask)
{
    for (size_t gpu = 1; gpu < report->count; gpu++)
        if (!add_framework_figures(&report->devices[gpu], ask))
            return NULL;
    char *table = refit_memory_report_format(report, REFIT_TABLE);
    char *json = refit_memory_report_format(report, REFIT_JSON);
    PyObject *texts = table && json ? Py_BuildValue("ss", table, json) : PyErr_NoMemory();
    free(table);
    free(json);
    return texts;
}

PyObject *native_memory_report(PyObject *module, PyObject *ask)
{
    (void)module;
    refit_error error;
    refit_memory_report report;
    PyThreadState *thread = PyEval_SaveThread();
    refit_status status = refit_memory_report_take(&report, &error);
    PyEval_RestoreThread(thread);
    if (status != REFIT_OK)
        return native_raise(status, &error);
    PyObject *texts = format_both(&report, ask);
    refit_memory_report_free(&report);
    return texts;
}
