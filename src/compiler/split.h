/* What a user should be told of how a model was split among backends. */
#pragma once

#include "base/text.h"
#include "ir/module.h"

/* Says so, and why, if a device gets little of the work, or gets it in many pieces. */
void describe_poor_split(Text *text, const Module *module, const rush_backend *backend,
                         bool quantizes);
/* Adds a line of help, if the backend needs integers and nothing has been quantized. */
void suggest_quantizing(Text *text, const Module *module, const rush_backend *backend,
                        bool quantizes);
