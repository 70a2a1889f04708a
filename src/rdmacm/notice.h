/* Turns what the service reports into events, and tells a new service what this process holds. */
#pragma once

#include "control/control.h"

extern struct control_user notice_user;
