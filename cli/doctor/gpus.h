/* The routes between GPUs. */
#ifndef CLI_DOCTOR_GPUS_H
#define CLI_DOCTOR_GPUS_H

/* Prints a finding for each, or says why there is no GPU to try. */
void examine_gpus(void);

#endif
