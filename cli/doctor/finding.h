/* The lines that `refit doctor` prints. */
#ifndef CLI_DOCTOR_FINDING_H
#define CLI_DOCTOR_FINDING_H

typedef enum verdict {
    VERDICT_OK,
    VERDICT_NOTE, /* nothing is broken, but something is absent or calls for care */
    VERDICT_FAILED
} verdict;

__attribute__((format(printf, 3, 4))) void print_finding(verdict outcome, const char *subject,
                                                         const char *format, ...);

/* Follows a finding. */
void print_remedy(const char *text);

#endif
