/* Turns one program of an archive into a method. */
#pragma once

#include "base/table.h"
#include "import/archive/weights.h"
#include "import/scope/problems.h"
#include "ir/module.h"

/* What the methods of one archive share. */
typedef struct Importer {
    const char *const *pins; /* the --shape options of one size */
    const rush_custom_op *const *custom_ops;
    Archive *archive;
    Module *module;
    Problems problems;
    Table loaded; /* each distinct Weight so far */
    const char *
        *warnings; /* they wait until it is known that the pass which gave them is the last */
    size_t warning_count;
} Importer;

/* Appends the method to the module. The weights among the module's states are inputs of its graph,
 * and the rest are constants. If it writes to one of those, that joins the states, and the method
 * is of no use: it has to be imported again. */
Status method_import(Importer *importer, const Program *program);

Status importer_warn(Importer *importer, const char *format, ...) PRINTF(2);
