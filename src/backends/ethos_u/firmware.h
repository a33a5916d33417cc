/* C source that runs a compiled partition through Arm's core driver. */
#ifndef RUSH_ETHOS_U_FIRMWARE_H
#define RUSH_ETHOS_U_FIRMWARE_H

#include "vela.h"

/* See rush_backend.emit. */
Status firmware_emit(const rush_graph *graph, const Settings *settings, const Compiled *compiled,
                     const rush_firmware *firmware);

#endif
