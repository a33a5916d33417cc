/* C source that runs a compiled partition through Arm's core driver. */
#pragma once

#include "vela.h"

/* See rush_backend.emit. */
Status firmware_emit(const rush_graph *graph, const Settings *settings, const Compiled *compiled,
                     const rush_firmware *firmware);
