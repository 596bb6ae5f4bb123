/* `refit doctor`. */
#ifndef CLI_DOCTOR_H
#define CLI_DOCTOR_H

extern const char doctor_usage[];

int doctor_command(int argc, char **argv);

#endif
