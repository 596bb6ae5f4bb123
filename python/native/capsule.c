/* Handing memory to PyTorch as a DLPack capsule. */
#include "dlpack.h"
#include "native.h"

#define CAPSULE_NAME "dltensor"

typedef struct dl_managed {
    dl_tensor tensor;
    PyObject *owner;
    void (*release)(struct dl_managed *self);
    int64_t size; /* not part of DLPack's struct */
} dl_managed;

/* PyTorch may free a storage on any thread, and even after Python has ended. */
static void release(dl_managed *self)
{
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF(self->owner);
        PyGILState_Release(state);
    }
    free(self);
}

static void release_unless_taken(PyObject *capsule)
{
    if (PyCapsule_IsValid(capsule, CAPSULE_NAME))
        release(PyCapsule_GetPointer(capsule, CAPSULE_NAME));
}

PyObject *native_capsule(PyObject *module, PyObject *arguments)
{
    (void)module;
    Py_ssize_t address, size;
    int memory;
    PyObject *owner;
    if (!PyArg_ParseTuple(arguments, "nniO", &address, &size, &memory, &owner))
        return NULL;
    dl_managed *self = malloc(sizeof *self);
    if (!self)
        return PyErr_NoMemory();
    static const int64_t stride = 1;
    *self = (dl_managed){.tensor = {.data = (char *)address,
                                    .device_type = memory == REFIT_HOST ? DL_CPU : DL_CUDA,
                                    .device_id = memory == REFIT_HOST ? 0 : memory - REFIT_CUDA,
                                    .ndim = 1,
                                    .code = REFIT_U8 >> 8,
                                    .bits = 8,
                                    .lanes = 1,
                                    .shape = &self->size,
                                    .strides = &stride},
                         .owner = Py_NewRef(owner),
                         .release = release,
                         .size = size};
    PyObject *capsule = PyCapsule_New(self, CAPSULE_NAME, release_unless_taken);
    if (!capsule)
        release(self);
    return capsule;
}
