#include "import/graph/registry.h"

#include "import/import.h"

static const Converter *const tables[] = {
#define TABLE(name) name##_converters,
#include "import/converters/tables.def"
#undef TABLE
};

/* Visits every overload of every row, from a start of {0}. */
typedef struct Cursor {
    size_t next_table;
    const Converter *row;
    const char *const *op;
} Cursor;

static bool advance(Cursor *at) {
    if (at->row && *++at->op)
        return true;
    if (at->row)
        at->row++;
    while (!at->row || !at->row->ops) {
        if (at->next_table == COUNT_OF(tables))
            return false;
        at->row = tables[at->next_table++];
    }
    at->op = at->row->ops;
    return true;
}

const Converter *converter_row(const char *op, bool complex) {
    const Converter *found = NULL;
    for (Cursor at = {0}; advance(&at);) {
        if (strcmp(*at.op, op) != 0)
            continue;
        if (((at.row->flags & FOR_COMPLEX) != 0) == complex)
            return at.row;
        if (complex)
            found = at.row;
    }
    return found;
}

/* An overload that has a row for complex operands as well is listed once. */
static bool seek(Cursor *at, size_t index) {
    while (advance(at)) {
        bool repeated = (at->row->flags & FOR_COMPLEX) && converter_row(*at->op, false);
        if (!repeated && index-- == 0)
            return true;
    }
    return false;
}

const char *import_op_name(size_t index) {
    Cursor at = {0};
    return seek(&at, index) ? *at.op : NULL;
}

const char *import_op_core(size_t index) {
    Cursor at = {0};
    return seek(&at, index) && at.row->core ? at.row->core : "";
}
