/* The backend that runs each operator's reference kernel. It takes every node. */
#pragma once

#include "rushlight_backend.h"

extern const rush_backend backend_reference;
