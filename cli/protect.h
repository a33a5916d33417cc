/* Keeps a command from writing over a file that it reads. */
#ifndef RUSH_CLI_PROTECT_H
#define RUSH_CLI_PROTECT_H

#include "job.h"

Status protect_operands(Job *job);

#endif
