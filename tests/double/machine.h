/* The pretended machine, which processes share through a folder.
 *
 * Each allocation is a file there, and lives while anything holds a shared lock on it. The kernel
 * ties that lock to every mapping and every passed descriptor, so memory outlives its exporter and
 * dies with its last user, even a killed one. */
#ifndef DBL_MACHINE_H
#define DBL_MACHINE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define DBL_DEVICE_NAME "Double GPU"

enum {
    DBL_MAX_DEVICES = 16,
    DBL_UUID_BYTES = 16,
    DBL_UUID_TEXT_BYTES = 41,
    DBL_PATH_BYTES = 512
};

typedef enum dbl_use {
    DBL_USE_CONTEXT = 'c',
    DBL_USE_MEMORY = 'm'
} dbl_use;

/* Devices are numbered as the machine has them, whatever CUDA_VISIBLE_DEVICES says. */
typedef struct dbl_file {
    char path[DBL_PATH_BYTES];
    dbl_use use;
    int device, creator;
    size_t bytes;
} dbl_file;

typedef void dbl_file_visitor(const dbl_file *file, void *context);

/* The number in an environment variable. */
long dbl_knob(const char *name, long fallback);

int dbl_device_count(void);
void dbl_device_uuid(int device, char uuid[DBL_UUID_BYTES]);
void dbl_device_uuid_text(int device, char text[DBL_UUID_TEXT_BYTES]);

/* The one device whose UUID starts with this text, or -1. */
int dbl_device_named(const char *text);

size_t dbl_device_total(void);

/* By all processes; at most the total. */
size_t dbl_device_used(int device);

/* Visits the device's live files, and removes the dead ones. */
void dbl_files_visit(int device, dbl_file_visitor *visit, void *context);

/* Returns a descriptor that keeps a new file alive, or -1 if the device is full. */
int dbl_file_create(dbl_use use, int device, size_t bytes, dbl_file *file);

/* Returns one more such descriptor, or -1. */
int dbl_file_open(const dbl_file *file);

/* False if the descriptor is not one of this machine's. */
bool dbl_file_identify(int descriptor, dbl_file *file);

/* Removes the file if nothing holds it. Returns whether it is gone. */
bool dbl_file_reap(const dbl_file *file);

#endif
