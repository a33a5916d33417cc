#include "arrays/slots.h"

#include "ops/element.h"

#include <math.h>
#include <stdio.h>

size_t slots_find(Slots slots, const char *name) {
    for (size_t i = 0; i < slots.count; i++)
        if (strcmp(slots.infos[i]->name, name) == 0)
            return i;
    for (size_t i = 0; i < slots.count; i++) {
        char positional[32];
        snprintf(positional, sizeof positional, "arr_%zu", i);
        if (strcmp(positional, name) == 0)
            return i;
    }
    return slots.count;
}

static Status list_slots(Status status, Slots slots) {
    status = status_append(status, "\nhelp: the model has %zu %s%s", slots.count, slots.noun,
                           slots.count == 1 ? "" : "s");
    for (size_t i = 0; i < slots.count; i++)
        status = status_append(status, "%s %s", i ? "," : ":", slots.infos[i]->name);
    return status;
}

/* Named arrays take their slots first, and the others fill the rest in order. */
static Status assign(Arrays arrays, Slots slots, Tensor *tensors) {
    for (size_t i = 0; i < arrays.count; i++) {
        const Array *array = &arrays.items[i];
        if (!array->name)
            continue;
        size_t slot = slots_find(slots, array->name);
        if (slot == slots.count)
            return fail(RUSH_INVALID_ARGUMENT, "no %s is named %s, as the array from %s is",
                        slots.noun, array->name, array->file);
        if (tensors[slot].size)
            return fail(RUSH_INVALID_ARGUMENT, "%s %s is given twice", slots.noun,
                        slots.infos[slot]->name);
        tensors[slot] = array->tensor;
    }
    if (arrays.count > slots.count)
        return fail(RUSH_INVALID_ARGUMENT, "too many %ss: %zu were given", slots.noun,
                    arrays.count);
    for (size_t slot = 0, next = 0; slot < slots.count; slot++) {
        if (tensors[slot].size)
            continue;
        while (next < arrays.count && arrays.items[next].name)
            next++;
        if (next == arrays.count)
            return fail(RUSH_INVALID_ARGUMENT, "%s `%s` is missing", slots.noun,
                        slots.infos[slot]->name);
        tensors[slot] = arrays.items[next++].tensor;
    }
    return NULL;
}

Status slots_fill(Arrays arrays, Slots slots, Arena *arena, Tensor **tensors) {
    *tensors = ARENA_NEW(arena, Tensor, slots.count);
    if (!*tensors)
        return out_of_memory();
    Status status = assign(arrays, slots, *tensors);
    return status ? list_slots(status, slots) : NULL;
}

/* A float may be rounded to another float, though not to infinity. All else must stay the same. */
static bool convert_element(const Tensor *from, Tensor *to, int64_t i) {
    if (!dtype_is_float(from->dtype) && !dtype_is_float(to->dtype)) {
        int64_t number = load_int(from->data, from->dtype, i);
        store_int(to->data, to->dtype, i, number);
        return load_int(to->data, to->dtype, i) == number;
    }
    double number = load_real(from->data, from->dtype, i);
    if (!dtype_is_float(to->dtype) && !(fabs(number) < 0x1p63))
        return false;
    store_real(to->data, to->dtype, i, number);
    double stored = load_real(to->data, to->dtype, i);
    if (dtype_is_float(from->dtype) && dtype_is_float(to->dtype))
        return isfinite(stored) || !isfinite(number);
    return stored == number;
}

Status input_convert(Tensor *tensor, const rush_tensor_info *info, Arena *arena) {
    if (tensor->dtype == info->dtype)
        return NULL;
    Tensor from = *tensor;
    const char *given = rush_dtype_name(from.dtype), *wanted = rush_dtype_name(info->dtype);
    if (dtype_is_complex(from.dtype) != dtype_is_complex(info->dtype))
        return fail(RUSH_INVALID_ARGUMENT, "input %s must be %s, not %s", info->name, wanted,
                    given);
    tensor->dtype = info->dtype;
    tensor->data = arena_data(arena, BYTES(tensor));
    if (!tensor->data)
        return out_of_memory();
    Tensor to = *tensor;
    from.dtype = dtype_part(from.dtype);
    to.dtype = dtype_part(to.dtype);
    for (int64_t i = 0, count = (int64_t)(BYTES(tensor) / rush_dtype_size(to.dtype)); i < count;
         i++)
        if (!convert_element(&from, &to, i))
            return fail(RUSH_INVALID_ARGUMENT,
                        "input %s must be %s, and the %s array that was "
                        "given holds %.17g, which does not fit",
                        info->name, wanted, given, load_real(from.data, from.dtype, i));
    return NULL;
}
