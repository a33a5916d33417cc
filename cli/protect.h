/* Keeps a command from writing over a file that it reads. */
#pragma once

#include "job.h"

Status protect_operands(Job *job);
