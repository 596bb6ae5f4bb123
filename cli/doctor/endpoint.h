/* Whether an endpoint could be used. */
#ifndef CLI_DOCTOR_ENDPOINT_H
#define CLI_DOCTOR_ENDPOINT_H

/* Prints the finding. A job that is running at the endpoint is not disturbed. */
void examine_endpoint(const char *endpoint);

#endif
