/* Which files have an XRC domain, so that O_CREAT and O_EXCL mean the same in every process. */
#pragma once

#include "control/message.h"

enum {
	/* Each takes an xrc_file. A client holds a file once for each time that it opens it. */
	XRC_HOLD = CONTROL_TYPE(FAMILY_XRC, 0),
	XRC_RELEASE,
};

struct xrc_file {
	uint64_t filesystem, inode;
	uint32_t may_create, must_create;
};
