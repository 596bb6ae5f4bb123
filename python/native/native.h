/* librefit._native: the C API as Python objects. _native.pyi describes it. */
#ifndef NATIVE_H
#define NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <refit/types.h>

/* Raises the librefit exception for `status`, unless a hook has raised one. Returns NULL. */
PyObject *native_raise(refit_status status, const refit_error *error);

/* Whether the exception for `status` has been raised. */
bool native_raised(refit_status status);

/* Returns None for success, and otherwise raises. */
PyObject *native_result(refit_status status, const refit_error *error);

/* Raises UsageError. Returns NULL. */
PyObject *native_refuse(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* A list of `count` items, each made by `make`. */
PyObject *native_list(size_t count, PyObject *(*make)(const void *items, size_t index),
                      const void *items);
PyObject *native_numbers(size_t count, const int64_t *numbers);

/* A dict of the routes that are used. */
PyObject *native_routes(const uint64_t *route_bytes);
PyObject *native_phases(const double *phase_seconds);

/* Frees an object of one of this module's types. */
void native_free(PyObject *object);

/* tensors.c */
int native_load_tensor_api(void);
PyObject *native_fingerprint(PyObject *module, PyObject *arguments);
PyObject *native_offer_pages(PyObject *module, PyObject *arguments);
PyObject *native_dtype(PyObject *module, PyObject *object);
bool native_read_piece(PyObject *item, refit_piece *piece);
/* Converts a list of `Described`. The result borrows the names, and is freed
 * with PyMem_Free. */
refit_piece *native_pieces(PyObject *list, size_t *count);

/* modules.c */
PyObject *native_walk(PyObject *self, PyObject *arguments);

/* capsule.c */
PyObject *native_capsule(PyObject *module, PyObject *arguments);

/* usage.c */
PyObject *native_memory_report(PyObject *module, PyObject *ask);

extern PyType_Spec native_peer_spec, native_region_spec, native_stash_spec;

#endif
