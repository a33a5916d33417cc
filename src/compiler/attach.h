#pragma once

#include "ir/module.h"

/* Adds, replaces or removes each, as rush_program_attach says. Nothing is copied. */
Status module_attach(Module *module, const rush_attachment *const *attachments);
