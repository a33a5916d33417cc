#include "import/graph/registry.h"

/* The build lists each `const Converter NAME_converters[]` under converters/. */
#define LISTED(name) extern const Converter name##_converters[];
#include "converter_tables.def"
#undef LISTED

static const Converter *const tables[] = {
#define LISTED(name) name##_converters,
#include "converter_tables.def"
#undef LISTED
};

const Converter *table_row(const Converter *table, const char *op) {
    for (const Converter *row = table; row->ops; row++)
        for (const char *const *name = row->ops; *name; name++)
            if (strcmp(*name, op) == 0)
                return row;
    return NULL;
}

const Converter *converter_row(const char *op, bool complex) {
    const Converter *found = NULL;
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        for (const Converter *row = tables[i]; (row = table_row(row, op)); row++) {
            if (((row->flags & FOR_COMPLEX) != 0) == complex)
                return row;
            found = complex ? row : NULL;
        }
    }
    return found;
}

/* An overload that has a row for complex operands as well counts once. */
const Converter *converter_at(size_t index, const char **op) {
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        for (const Converter *row = tables[i]; row->ops; row++)
            for (const char *const *name = row->ops; (*op = *name); name++)
                if (!((row->flags & FOR_COMPLEX) && converter_row(*op, false)) && index-- == 0)
                    return row;
    return NULL;
}
