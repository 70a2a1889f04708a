/* What the command does for --capture and --profile, beyond checking their values. */
#pragma once

/*
 * Makes their paths absolute, since a program may change its folder, and prepares the capture's
 * file, so that a mistake shows before the program starts.
 */
void debugging_check_options(void);
