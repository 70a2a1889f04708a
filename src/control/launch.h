/* Starts the service from inside a program, which must not be able to tell. */
#pragma once

/*
 * Returns 0 once some process has the service's name, or else a refusal. `program` is the service's
 * path, or NULL for the one that was installed with the library or command that holds this code.
 */
int launch_service(const char *program);
