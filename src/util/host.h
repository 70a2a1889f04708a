/* The system that this process runs on, for troubleshooting. */
#pragma once

/* Both are printable ASCII. */
struct host_info {
	char os[128];     /* its PRETTY_NAME, or "Linux" */
	char kernel[200]; /* as `uname -srm` prints it */
};

struct host_info host_info(void);
