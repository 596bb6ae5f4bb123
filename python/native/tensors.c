/* Reading tensors through DLPack's C exchange table, which needs no link to PyTorch and costs no
 * Python call. That is what lets every tensor be looked at afresh on every update. */
#include "dlpack.h"
#include "native.h"

#include <refit/plugin.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define CACHE_LINE ((uintptr_t)64)
#define PREFETCH_AHEAD 8

static const dl_exchange *exchange;

int native_load_tensor_api(void)
{
    PyObject *torch = PyImport_ImportModule("torch");
    PyObject *type = torch ? PyObject_GetAttrString(torch, "Tensor") : NULL;
    PyObject *capsule = type ? PyObject_GetAttrString(type, "__dlpack_c_exchange_api__") : NULL;
    exchange = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    Py_XDECREF(capsule);
    Py_XDECREF(type);
    Py_XDECREF(torch);
    if (!type)
        return -1;
    if (exchange && exchange->major == 1 && exchange->view)
        return 0;
    PyErr_SetString(PyExc_ImportError, "librefit needs PyTorch 2.11 or later, with DLPack 1.x");
    return -1;
}

static int listed_dims(const dl_tensor *tensor)
{
    return tensor->ndim < REFIT_MAX_DIMS ? tensor->ndim : REFIT_MAX_DIMS;
}

static refit_memory memory_of(const dl_tensor *tensor)
{
    return tensor->device_type == DL_CUDA ? (refit_memory)(REFIT_CUDA + tensor->device_id)
                                          : REFIT_HOST;
}

static refit_dtype dtype_of(const dl_tensor *tensor)
{
    return (refit_dtype)(tensor->code << 8 | (tensor->lanes == 1 ? tensor->bits : 0));
}

/* Writes all that says where a tensor's elements are, and returns the end of what it wrote. */
static int64_t *write_print(int64_t *out, const dl_tensor *tensor)
{
    *out++ = (int64_t)((uintptr_t)tensor->data + tensor->byte_offset);
    *out++ = (int64_t)dtype_of(tensor) << 32 | (int64_t)tensor->device_type << 16 | tensor->ndim;
    for (int dim = 0; dim < listed_dims(tensor); dim++) {
        *out++ = tensor->shape[dim];
        *out++ = tensor->strides[dim];
    }
    return out;
}

/* Reading a tensor chases three pointers, each a cache miss. `hints` has, for each tensor, where
 * its two C++ objects were at the last look. They are only prefetched, so stale ones do no harm. */
static void prefetch_tensor(PyObject *tensors, const char *hints, Py_ssize_t index)
{
    const char *objects[2];
    memcpy(objects, hints + (size_t)index * sizeof objects, sizeof objects);
    __builtin_prefetch(PyList_GetItem(tensors, index));
    for (uintptr_t at = 0; at < 4 * CACHE_LINE; at += CACHE_LINE)
        __builtin_prefetch((const char *)((uintptr_t)objects[0] + at));
    for (uintptr_t at = 0; at < 2 * CACHE_LINE; at += CACHE_LINE)
        __builtin_prefetch((const char *)((uintptr_t)objects[1] + at));
}

PyObject *native_fingerprint(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *tensors;
    const char *hints;
    Py_ssize_t hint_bytes;
    if (!PyArg_ParseTuple(arguments, "O!y#", &PyList_Type, &tensors, &hints, &hint_bytes))
        return NULL;
    Py_ssize_t count = PyList_Size(tensors), hinted = hint_bytes / (Py_ssize_t)(2 * sizeof(void *));
    int64_t *prints = PyMem_Malloc((size_t)count * (2 + 2 * REFIT_MAX_DIMS) * sizeof *prints);
    if (!prints)
        return PyErr_NoMemory();

    int64_t *end = prints;
    for (Py_ssize_t i = 0; i < count; i++) {
        if (i + PREFETCH_AHEAD < count && i + PREFETCH_AHEAD < hinted)
            prefetch_tensor(tensors, hints, i + PREFETCH_AHEAD);
        dl_tensor tensor;
        if (exchange->view(PyList_GetItem(tensors, i), &tensor) != 0) {
            PyErr_Clear(); /* it counts as a change, and describing it will name the tensor */
            tensor = (dl_tensor){0};
        }
        end = write_print(end, &tensor);
    }
    PyObject *result = PyBytes_FromStringAndSize((char *)prints, (char *)end - (char *)prints);
    PyMem_Free(prints);
    return result;
}

PyObject *native_offer_pages(PyObject *module, PyObject *arguments)
{
    (void)module;
    unsigned long address, size;
    if (!PyArg_ParseTuple(arguments, "kk", &address, &size))
        return NULL;
    uintptr_t page = (uintptr_t)getpagesize(), lead = -address % page;
    if (size >= lead + page)
        madvise((void *)(address + lead), (size - lead) / page * page, MADV_FREE);
    Py_RETURN_NONE;
}

static PyObject *refuse_layout(const char *name)
{
    PyErr_Clear();
    return native_refuse("'%s' has a type or a layout that DLPack cannot describe", name);
}

PyObject *native_dtype(PyObject *module, PyObject *object)
{
    (void)module;
    dl_tensor tensor;
    return exchange->view(object, &tensor) == 0 ? PyLong_FromLong(dtype_of(&tensor))
                                                : refuse_layout("a tensor");
}

static bool read_delivery(PyObject *item, refit_piece *piece)
{
    const char *name;
    int dtype, memory;
    PyObject *sizes;
    if (!PyArg_ParseTuple(item, "siO!i", &name, &dtype, &PyTuple_Type, &sizes, &memory))
        return false;
    int64_t shape[REFIT_MAX_DIMS];
    int32_t ndim = (int32_t)PyTuple_Size(sizes);
    for (int dim = 0; dim < ndim && dim < REFIT_MAX_DIMS; dim++)
        shape[dim] = PyLong_AsLongLong(PyTuple_GetItem(sizes, dim));
    *piece = refit_dense_piece(name, dtype ? REFIT_DELIVERED : REFIT_DELIVERED_REST,
                               (refit_dtype)dtype, ndim, shape, NULL, NULL);
    piece->memory = (refit_memory)memory;
    return !PyErr_Occurred();
}

bool native_read_piece(PyObject *item, refit_piece *piece)
{
    PyObject *object, *shape, *offset;
    dl_tensor tensor;
    if (PyTuple_Size(item) > 1 && PyLong_Check(PyTuple_GetItem(item, 1)))
        return read_delivery(item, piece);
    if (!PyArg_ParseTuple(item, "sOO!O!", &piece->name, &object, &PyTuple_Type, &shape,
                          &PyTuple_Type, &offset))
        return false;
    if (exchange->view(object, &tensor) != 0)
        return refuse_layout(piece->name);
    piece->data = (void *)((uintptr_t)tensor.data + tensor.byte_offset);
    piece->memory = memory_of(&tensor);
    piece->dtype = dtype_of(&tensor);
    piece->ndim = tensor.ndim;
    for (int dim = 0; dim < listed_dims(&tensor); dim++) {
        piece->shape[dim] = PyLong_AsLongLong(PyTuple_GetItem(shape, dim));
        piece->offset[dim] = PyLong_AsLongLong(PyTuple_GetItem(offset, dim));
        piece->extent[dim] = tensor.shape[dim];
        piece->stride[dim] = tensor.strides[dim];
    }
    return !PyErr_Occurred();
}

refit_piece *native_pieces(PyObject *list, size_t *count)
{
    Py_ssize_t length = PyList_Size(list);
    if (length < 0)
        return NULL;
    refit_piece *pieces = PyMem_Calloc((size_t)length, sizeof *pieces);
    if (!pieces)
        return (refit_piece *)PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < length; i++) {
        if (!native_read_piece(PyList_GetItem(list, i), &pieces[i])) {
            PyMem_Free(pieces);
            return NULL;
        }
    }
    *count = (size_t)length;
    return pieces;
}
