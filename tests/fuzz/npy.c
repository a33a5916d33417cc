/* Reads .npy and .npz files, and converts what it finds as an input would be. */
#include "arrays/slots.h"
#include "fuzz.h"

#include <string.h>

static void convert(rush_tensor *tensor, Arena *arena) {
    static const rush_dtype dtypes[] = {RUSH_F32, RUSH_BF16, RUSH_I32, RUSH_BOOL};
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        rush_tensor copy = *tensor;
        succeeded(
            input_convert(&copy, &(rush_tensor_info){.name = "x", .dtype = dtypes[i]}, arena));
    }
    Text bytes = {0};
    npy_encode(tensor, &bytes);
    memory_release(text_finish(&bytes));
}

static void read_archive(Bytes bytes, Arena *arena) {
    Arrays arrays = {0};
    bool whole = succeeded(npz_read(bytes, "x.npz", arena, &arrays));
    for (size_t i = 0; whole && i < arrays.count; i++)
        convert(&arrays.items[i].tensor, arena);
    /* Calibration reads a row at a time. */
    Arrays streams = {0};
    whole = succeeded(npz_open(bytes, "x.npz", arena, &streams));
    for (size_t i = 0; whole && i < streams.count; i++) {
        rush_tensor row = streams.items[i].tensor;
        row.shape[0] = row.shape[0] > 0;
        succeeded(npz_read_part(row.data, arena, &row));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Arena arena = {0};
    rush_tensor tensor;
    if (!is_npy((Bytes){data, size}))
        read_archive((Bytes){data, size}, &arena);
    else if (succeeded(npy_decode((Bytes){data, size}, &arena, &tensor)))
        convert(&tensor, &arena);
    arena_release(&arena);
    return 0;
}

/* Half of the mutations give a .npy file another shape. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    static const char key[] = "'shape': (";
    char *shape = memmem(data, size, key, sizeof key - 1);
    if (!shape || below(&seed, 2))
        return LLVMFuzzerMutate(data, size, capacity);
    shape += sizeof key - 1;
    Text text = {0};
    for (size_t rank = below(&seed, 5); rank > 0; rank--)
        text_add(&text, "%lld,", (long long)vary(&seed, 1));
    text_add(&text, ")}");
    if (!text.failed && text.length <= (size_t)((char *)data + size - shape))
        memcpy(shape, text.chars, text.length);
    memory_release(text_finish(&text));
    return size;
}
