/* What bindings/js/rushlight.mjs gives the module, and takes from it. */
#pragma once

#define FROM_HOST(name) __attribute__((import_module("host"), import_name(#name)))
#define FOR_HOST(name) __attribute__((export_name(#name)))
