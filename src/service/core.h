/* What the loop, the clients and recovery need of each other. Families use service.h. */
#pragma once

#include "service/service.h"

/* Serves on `listener` until nobody has needed the service for a while. Returns 0 or an error. */
int loop_run(int listener);
/* The service stays for as long as something holds it. */
void loop_hold(void);
void loop_release(void);
/* The same for a holder that only looked, which leaves the time of exit as it was. */
void loop_release_visitor(void);

/* Takes over a connected socket. */
void client_create(int socket, pid_t pid);
/* Reads again from the clients that need wait for recovery no longer. */
void client_resume_all(void);

/* Finds the clients that an earlier service left behind. */
void recovery_start(void);
/* Whether new requests must wait for them. */
bool recovery_holds_requests(void);
/* Whether this client's must. */
bool recovery_holds_client(const struct client *client);
