/* The devices that this process sees. An ordinal is its name for one; a device is the machine's. */
#ifndef DBL_DEVICE_H
#define DBL_DEVICE_H

#include "driver/call.h"
#include "machine.h"

CUresult dbl_check_initialised(void);

/* It is a broken rule if there is no such ordinal. */
CUresult dbl_device_at(int ordinal, int *device);

/* -1 if the device is hidden. */
int dbl_ordinal_of(int device);

bool dbl_device_reaches(int device, int owner);

/* An attribute's value, or -1 if the double has none. */
int dbl_attribute(CUdevice_attribute attribute);

#endif
