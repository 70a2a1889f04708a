/* Path records as text, in the form that `saquery -p` prints. */
#pragma once

#include <stdio.h>

#include "subnet/subnet.h"

enum {
	SAQUERY_MAX_RECORDS = 1 << 22
};

/*
 * Returns a subnet to free(), still without its name and fingerprint; or NULL, after writing
 * "NAME:LINE: what is wrong" to `problem`.
 */
struct subnet *saquery_read(FILE *file, const char *name, char problem[SUBNET_PROBLEM_SIZE]);
void saquery_print(FILE *file, const struct ibv_path_record *record);
