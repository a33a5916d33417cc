/* They are a zip of their own, as torch.save writes it: a pickle of (args, kwargs), and a file for
 * each storage. The pickle has the tensors in the order of the method's inputs. */
#include "import/archive/examples.h"

#include "arrays/zip.h"
#include "import/archive/pickle.h"

enum { MAX_PICKLE_BYTES = 1 << 20, MAX_DEPTH = 32 };

typedef struct ExampleReader {
    Zip zip;
    const char *root;
    const Pickled **leaves; /* integers, and the arguments of each call that makes a tensor */
    size_t leaf_count, tensor_count, visits;
} ExampleReader;

static Status unusable(void) {
    return fail(RUSH_INVALID_FILE, "the archive has no example inputs that fit");
}

static bool makes_tensor(const Pickled *item) {
    static const char function[] = "torch._utils\n_rebuild_tensor_v";
    Bytes name = pickled_item(item, 0)->text;
    return item->kind == PICKLED_CALL && name.count >= strlen(function) &&
           memcmp(name.data, function, strlen(function)) == 0;
}

static Status find_leaves(ExampleReader *r, const Pickled *item, int depth) {
    if (depth > MAX_DEPTH || ++r->visits > MAX_PICKLE_BYTES)
        return unusable();
    bool is_tensor = makes_tensor(item);
    r->tensor_count += is_tensor;
    if (is_tensor || item->kind == PICKLED_INTEGER)
        return ARENA_PUSH(r->zip.arena, r->leaves, r->leaf_count,
                          is_tensor ? pickled_item(item, 1) : item)
                   ? NULL
                   : out_of_memory();
    for (size_t i = 0; i < item->count; i++)
        TRY(find_leaves(r, item->items[i], depth + 1));
    return NULL;
}

/* `arguments` are (("storage", type, key, device, elements), offset, sizes, strides, ...). */
static Status read_tensor(ExampleReader *r, const Pickled *arguments, const TensorInfo *info,
                          Tensor *tensor) {
    const Pickled *storage = pickled_item(arguments, 0), *sizes = pickled_item(arguments, 2);
    const Pickled *key = pickled_item(storage, 2), *strides = pickled_item(arguments, 3);
    if (key->kind != PICKLED_TEXT || sizes->count != (size_t)info->rank)
        return unusable();
    const char *entry = arena_format(r->zip.arena, "%sdata/%.*s", r->root, (int)key->text.count,
                                     (const char *)key->text.data);
    if (!entry)
        return out_of_memory();
    Bytes bytes;
    TRY(zip_read(&r->zip, entry, UINT64_MAX, &bytes));
    for (int axis = 0; axis < info->rank; axis++) {
        int64_t size = pickled_item(sizes, (size_t)axis)->integer;
        bool fixed = info->min_shape[axis] == info->max_shape[axis];
        tensor->shape[axis] = fixed ? info->min_shape[axis] : size;
        if (size <= 0)
            return unusable();
    }
    size_t width = rush_dtype_size(info->dtype);
    uint64_t total = width;
    for (int axis = 0; axis < info->rank; axis++)
        if (__builtin_mul_overflow(total, tensor->shape[axis], &total))
            return unusable();
    TRY(zip_allocate(&r->zip, total, &tensor->data));
    for (uint64_t i = 0; i < total / width; i++) {
        uint64_t at = (uint64_t)pickled_item(arguments, 1)->integer, rest = i;
        for (size_t axis = sizes->count; axis-- > 0; rest /= (uint64_t)tensor->shape[axis])
            at += rest % (uint64_t)tensor->shape[axis] % (uint64_t)sizes->items[axis]->integer *
                  (uint64_t)pickled_item(strides, axis)->integer;
        if (at >= bytes.count / width)
            return unusable();
        memcpy((char *)tensor->data + i * width, bytes.data + at * width, width);
    }
    return NULL;
}

/* A Python integer is an input if it was dynamic, and else a constant, which the method lacks. */
static Status fill_inputs(ExampleReader *r, const Method *method, Tensor *inputs) {
    size_t filled = 0;
    for (size_t i = 0; i < r->leaf_count && filled < method->input_count; i++) {
        const Pickled *leaf = r->leaves[i];
        const TensorInfo *info = &method->inputs[filled];
        Tensor *input = &inputs[filled];
        *input = (Tensor){.size = sizeof *input, .dtype = info->dtype, .rank = info->rank};
        if (leaf->kind != PICKLED_INTEGER) {
            TRY(read_tensor(r, leaf, info, input));
            r->tensor_count--;
        } else if (info->dtype == RUSH_I64 && !info->rank &&
                   r->tensor_count < method->input_count - filled) {
            input->data = (void *)&leaf->integer;
        } else {
            continue;
        }
        filled++;
    }
    return filled == method->input_count && !r->tensor_count ? NULL : unusable();
}

/* The importer calls the only program of an archive "forward". */
static Status find_entry(const Zip *zip, const Method *method, const char **entry) {
    const char *own = arena_format(zip->arena, "data/sample_inputs/%s.pt", method->name);
    if (!own)
        return out_of_memory();
    if (!(*entry = zip_search(zip, own)) && strcmp(method->name, "forward") == 0)
        *entry = zip_search(zip, "data/sample_inputs/model.pt");
    return *entry ? NULL : unusable();
}

Status examples_read(Bytes archive, const Method *method, Arena *arena, Tensor **inputs) {
    Zip outer;
    ExampleReader r = {0};
    Bytes saved, pickle;
    const char *entry = NULL;
    TRY(zip_open(&outer, archive, arena));
    TRY(find_entry(&outer, method, &entry));
    TRY(zip_read(&outer, entry, UINT64_MAX, &saved));
    TRY(zip_open(&r.zip, saved, arena));
    if (!(entry = zip_search(&r.zip, "data.pkl")))
        return unusable();
    TRY(zip_read(&r.zip, entry, MAX_PICKLE_BYTES, &pickle));
    r.root = arena_format(arena, "%.*s", (int)(strstr(entry, "data.pkl") - entry), entry);
    if (!r.root || !(*inputs = ARENA_NEW(arena, Tensor, method->input_count)))
        return out_of_memory();
    const Pickled *call;
    TRY(pickle_read(pickle, arena, &call));
    TRY(find_leaves(&r, call, 0));
    return fill_inputs(&r, method, *inputs);
}
