/* Prints the explanations that a program leaves pending when it dies or hangs: util/pending.h. */
#pragma once

void witness_start(void);
