#include "import/archive/archive.h"

#include "import/archive/schema.h"

#include <ctype.h>
#include <string.h>

enum { SCHEMA_MAJOR = 8, MAX_JSON_BYTES = 512 << 20 };

#define HOW_TO_EXPORT                                                                              \
    "torch.export.save(torch.export.export(model.eval(), example_inputs), \"model.pt2\")"
#define EXPORT_THE_MODEL "build the PyTorch model, then call " HOW_TO_EXPORT
#define EXPORT_AGAIN "export it again with torch 2.9 or later: " HOW_TO_EXPORT

/* A file that users mistake for a .pt2, known by bytes at an offset or by an entry's name. */
typedef struct Lookalike {
    size_t offset;
    const char *mark, *what, *help;
} Lookalike;

static const Lookalike plain_files[] = {
    {0, "version https://git-lfs", "a Git LFS pointer", "fetch the real file with `git lfs pull`"},
    {8, "{\"", "a safetensors file, which holds weights alone", EXPORT_THE_MODEL},
    {0, "\x80\x02\x8a\x0a", "a torch.save checkpoint", EXPORT_THE_MODEL},
    {0, "\x80", "a Python pickle", EXPORT_THE_MODEL},
    {0, "\x08", "an ONNX model", EXPORT_THE_MODEL},
    {0, "RUSH", "a compiled .rush file", "load it; it needs no compiling"},
    {0, "GGUF", "a GGUF file", EXPORT_THE_MODEL},
    {4, "ET1", "an ExecuTorch program", EXPORT_THE_MODEL},
    {4, "TFL3", "a LiteRT model", EXPORT_THE_MODEL},
    {0, "\x93NUMPY", "a NumPy array", "the model comes first, and then its inputs"},
    {0, "\x1f\x8b", "a gzip file", "unpack it first"},
    {0, "<", "a web page", "download the file itself, not the page that shows it"},
};

static const Lookalike zip_files[] = {
    {0, "data/aotinductor/", "an AOTInductor package, which holds machine code and no graph",
     "save the exported program itself: " HOW_TO_EXPORT},
    {0, "serialized_exported_program", "an export from torch 2.7 or earlier", EXPORT_AGAIN},
    {0, "constants.pkl", "a TorchScript archive", EXPORT_THE_MODEL},
    {0, "data.pkl", "a torch.save checkpoint", EXPORT_THE_MODEL},
    {0, ".npy", "a NumPy archive", "the model comes first, and then its inputs"},
    {0, ".pt2", "a zip file around a model", "unpack it first"},
};

static bool has_mark(Bytes bytes, size_t offset, const char *mark) {
    size_t length = strlen(mark);
    return bytes.count >= offset + length && memcmp(bytes.data + offset, mark, length) == 0;
}

static Status mistaken(const Lookalike *file) {
    return fail(RUSH_INVALID_FILE, "it is %s, not a .pt2 archive that can be run\nhelp: %s",
                file->what, file->help);
}

static Status identify_plain(Bytes bytes) {
    for (size_t i = 0; i < COUNT_OF(plain_files); i++)
        if (has_mark(bytes, plain_files[i].offset, plain_files[i].mark))
            return mistaken(&plain_files[i]);
    return fail(RUSH_INVALID_FILE, "it is %s\nhelp: make one with " HOW_TO_EXPORT,
                bytes.count ? "not a .pt2 archive" : "empty, not a .pt2 archive");
}

static Status identify_zip(const Zip *zip) {
    for (size_t i = 0; i < COUNT_OF(zip_files); i++)
        if (zip_search(zip, zip_files[i].mark))
            return mistaken(&zip_files[i]);
    return fail(RUSH_INVALID_FILE, "it is a zip file with no exported program in it\n"
                                   "help: make a .pt2 archive with " HOW_TO_EXPORT);
}

/* The folder of the entry "archive_format", which is named when the file is saved. */
static Status find_root(Archive *archive) {
    static const char marker[] = "archive_format";
    for (size_t i = 0; i < archive->zip.count; i++) {
        const char *name = archive->zip.entries[i]->name;
        const char *slash = strrchr(name, '/'), *base = slash ? slash + 1 : name;
        if (strcmp(base, marker) == 0) {
            archive->root = arena_format(archive->zip.arena, "%.*s", (int)(base - name), name);
            return archive->root ? NULL : out_of_memory();
        }
    }
    return identify_zip(&archive->zip);
}

static const char *entry_name(Archive *archive, const char *folder, const char *program,
                              const char *ending) {
    return arena_format(archive->zip.arena, "%s%s%s%s", archive->root, folder, program, ending);
}

/* The most that jansson allocates for a text: each object, array, member, item and string has a
 * mark. Strings may be parsed in their turn, so marks count there too, and an escape may be one. */
static uint64_t parsed_bytes(Bytes text) {
    static const uint8_t marks[256] = {
        ['{'] = 224, ['['] = 176, [':'] = 144, [','] = 48, ['"'] = 32};
    uint64_t bytes = 4 * text.count;
    for (size_t i = 0; i < text.count; i++) {
        bool escape = i > 0 && text.data[i - 1] == '\\' && text.data[i] == 'u';
        bytes += marks[escape ? '{' : text.data[i]];
    }
    return bytes;
}

/* The length of the string, number or other byte that a JSON text starts with. */
static size_t token_length(const char *text, size_t count) {
    size_t length = 1;
    if (*text == '"') {
        while (length < count && text[length] != '"')
            length += text[length] == '\\' ? 2 : 1;
        return length < count ? length + 1 : count;
    }
    while ((*text == '-' || isdigit((unsigned char)*text)) && length < count && text[length] &&
           strchr("0123456789+-.eE", text[length]))
        length++;
    return length;
}

/* Python's integers have no limit, and jansson's do: see is_long_integer. */
static Status parse_long_integers(const char *text, size_t count, json_t **json,
                                  json_error_t *error) {
    enum { SAFE_DIGITS = 18 };
    Text quoted = {0};
    for (size_t at = 0, length; at < count; at += length) {
        length = token_length(text + at, count - at);
        bool is_long = false;
        if (text[at] != '"' && length > SAFE_DIGITS) {
            json_t *number = json_loadb(text + at, length, JSON_DECODE_ANY, NULL);
            is_long = !number;
            json_decref(number);
        }
        text_add_bytes(&quoted, "\"", is_long);
        text_add_bytes(&quoted, text + at, length);
        text_add_bytes(&quoted, "\"", is_long);
    }
    size_t length = quoted.length;
    char *chars = text_finish(&quoted);
    Status status = chars ? json_parse(chars, length, json, error) : out_of_memory();
    memory_release(chars);
    return status;
}

static Status read_json(Archive *archive, const char *entry, json_t **json) {
    if (!entry)
        return out_of_memory();
    Bytes text;
    TRY(zip_read(&archive->zip, entry, MAX_JSON_BYTES, &text));
    uint64_t bytes = parsed_bytes(text);
    TRY(zip_count(&archive->zip, bytes));
    if (!arena_reserve(&archive->parsed, bytes))
        return out_of_memory();
    json_error_t error;
    TRY(json_parse((const char *)text.data, text.count, json, &error));
    if (!*json && json_error_code(&error) == json_error_numeric_overflow)
        TRY(parse_long_integers((const char *)text.data, text.count, json, &error));
    return *json ? NULL
                 : fail(RUSH_INVALID_FILE, "its entry %s is not valid JSON: %s", entry, error.text);
}

static Status read_program(Archive *archive, Program *program) {
    const char *name = program->name;
    TRY(read_json(archive, entry_name(archive, "models/", name, ".json"), &program->model));
    json_int_t major = json_integer_value(GET(program->model, "schema_version", "major"));
    if (major != SCHEMA_MAJOR)
        return fail(RUSH_UNSUPPORTED,
                    "it has export schema %lld (torch %s), and this release reads schema %d", major,
                    text_of(GET(program->model, "torch_version")), SCHEMA_MAJOR);

    const char *pickle = entry_name(archive, "data/weights/", name, ".pt");
    if (pickle && zip_has(&archive->zip, pickle))
        return fail(RUSH_UNSUPPORTED,
                    "its weights are pickled, as torch 2.8 saved them\nhelp: " EXPORT_AGAIN);
    TRY(read_json(archive, entry_name(archive, "data/weights/", name, "_weights_config.json"),
                  &program->weights));
    return read_json(archive,
                     entry_name(archive, "data/constants/", name, "_constants_config.json"),
                     &program->constants);
}

/* Each is an entry models/NAME.json. */
static Status list_programs(Archive *archive) {
    const char *folder = entry_name(archive, "models/", "", "");
    if (!folder)
        return out_of_memory();
    for (size_t i = 0; i < archive->zip.count; i++) {
        const char *name = archive->zip.entries[i]->name;
        const char *ending = strrchr(name, '.');
        if (!starts_with(name, folder) || !ending || strcmp(ending, ".json") != 0)
            continue;
        const char *stem = name + strlen(folder);
        if (*stem == '.') /* a file manager's notes on another entry */
            continue;
        Program program = {
            .name = arena_format(archive->zip.arena, "%.*s", (int)(ending - stem), stem)};
        if (!program.name ||
            !ARENA_PUSH(archive->zip.arena, archive->programs, archive->program_count, program))
            return out_of_memory();
    }
    return archive->program_count ? NULL : identify_zip(&archive->zip);
}

static Status check_byte_order(Archive *archive) {
    const char *entry = entry_name(archive, "byteorder", "", "");
    if (!entry)
        return out_of_memory();
    Bytes order = {0};
    if (zip_has(&archive->zip, entry))
        TRY(zip_read(&archive->zip, entry, MAX_JSON_BYTES, &order));
    if (has_mark(order, 0, "big"))
        return fail(RUSH_UNSUPPORTED, "it was saved on a big-endian machine");
    return NULL;
}

Status archive_open(Archive *archive, Bytes bytes, Arena *arena) {
    *archive = (Archive){0};
    if (!has_mark(bytes, 0, "PK"))
        return identify_plain(bytes);
    TRY(zip_open(&archive->zip, bytes, arena));
    TRY(find_root(archive));
    TRY(check_byte_order(archive));
    TRY(list_programs(archive));
    for (size_t i = 0; i < archive->program_count; i++)
        TRY(read_program(archive, &archive->programs[i]));
    return NULL;
}

void archive_close(Archive *archive) {
    for (size_t i = 0; i < archive->program_count; i++) {
        json_decref(archive->programs[i].model);
        json_decref(archive->programs[i].weights);
        json_decref(archive->programs[i].constants);
    }
    arena_release(&archive->parsed);
}
