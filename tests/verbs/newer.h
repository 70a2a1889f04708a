/* Calls that the libibverbs which the tests are linked with may be too old to have. */
#pragma once

#include <dlfcn.h>

#include "support/fixture.h"
#include "verbs/compat.h"

#define NEWER(name, version) ((__typeof__(&(name)))dlvsym(RTLD_DEFAULT, #name, version))
