/* Whether there is an NCCL for the routes that need one. */
#ifndef CLI_DOCTOR_NCCL_H
#define CLI_DOCTOR_NCCL_H

#include <stdbool.h>

/* Prints the finding. If there is one, it is left in REFIT_NCCL for the trials. */
bool find_nccl(void);

#endif
