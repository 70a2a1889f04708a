/* The variables that put our libraries into a program. */
#pragma once

/* The folder that holds the libraries, found from where this command lies. */
const char *environment_private_folder(void);

/* Sets the variables in this process, keeping what they hold already. Repeating it adds nothing. */
void environment_enter(void);

/* Their names, ending with NULL. */
extern const char *const environment_variables[];
