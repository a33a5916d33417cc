/* From a picture's file to a model's input. */
#include "base/counts.h"
#include "tasks/media/picture.h"
#include "tasks/task.h"

#include <inttypes.h>
#include <math.h>

enum { LARGEST_SIDE = 1 << 16 };

/* Where an input has its axes, and what a byte of each channel becomes. */
typedef struct PixelForm {
    int channel_axis, height_axis; /* the width's follows the height's */
    double scale[3], shift[3];
    bool blue_first;
} PixelForm;

static bool holds_channels(const rush_tensor_info *input, int axis) {
    return input->min_shape[axis] == input->max_shape[axis] &&
           (input->min_shape[axis] == 3 || input->min_shape[axis] == 1);
}

static Status find_axes(const rush_tensor_info *input, PixelForm *form) {
    int first = input->rank - 3;
    bool single = first == 0 || (first == 1 && input->min_shape[0] <= 1);
    bool real = input->dtype == RUSH_F32 || input->dtype == RUSH_F16 || input->dtype == RUSH_BF16;
    if (!single || (!real && input->dtype != RUSH_U8) ||
        holds_channels(input, first) == holds_channels(input, first + 2))
        return MISUSED("`%s` does not take a picture: that needs floats or uint8, a batch of one "
                       "or none, and one axis of 3 or 1 channels, first or last",
                       input->name);
    form->channel_axis = holds_channels(input, first) ? first : first + 2;
    form->height_axis = first + holds_channels(input, first);
    return NULL;
}

static Status choose_range(const char *name, const rush_tensor_info *input, PixelForm *form) {
    static const struct {
        const char *name;
        double mean[3], deviation[3]; /* of bytes over 255 */
    } ranges[] = {{"0..255", {0, 0, 0}, {1 / 255.0, 1 / 255.0, 1 / 255.0}},
                  {"0..1", {0, 0, 0}, {1, 1, 1}},
                  {"-1..1", {0.5, 0.5, 0.5}, {0.5, 0.5, 0.5}},
                  {"imagenet", {0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}}};
    size_t choices = input->dtype == RUSH_U8 ? 1 : COUNT_OF(ranges);
    name = !name && input->dtype == RUSH_U8 ? ranges[0].name : name;
    for (size_t i = 0; name && i < choices; i++) {
        for (int c = 0; c < 3; c++) {
            form->scale[c] = 1 / (255 * ranges[i].deviation[c]);
            form->shift[c] = -ranges[i].mean[c] / ranges[i].deviation[c];
        }
        if (strcmp(name, ranges[i].name) == 0)
            return NULL;
    }
    return choices == 1 ? MISUSED("`%s` is uint8, so its pixels can only be 0..255", input->name)
                        : MISUSED("nothing says how `%s` scales its pixels\nhelp: give --pixels "
                                  "0..1, -1..1, 0..255 or imagenet",
                                  input->name);
}

static void read_form(const json_t *described, PixelForm *form) {
    for (size_t c = 0; c < 3; c++) {
        form->scale[c] = json_number_value(json_array_get(json_object_get(described, "scale"), c));
        form->shift[c] = json_number_value(json_array_get(json_object_get(described, "shift"), c));
    }
    form->blue_first = flag_at(described, "blue_first", false);
}

/* With no description, a picture is scaled until it covers the input, and its middle is taken. */
static Status choose_framing(const json_t *described, const Picture *picture, const int64_t *least,
                             const int64_t *most, PictureFraming *f) {
    const int64_t own[] = {picture->height, picture->width};
    int64_t shortest = (int64_t)count_at(described, "shortest");
    f->filter = string_is(described, "filter", "bicubic")   ? FILTER_BICUBIC
                : string_is(described, "filter", "lanczos") ? FILTER_LANCZOS
                                                            : FILTER_BILINEAR;
    for (int axis = 0; axis < 2; axis++)
        f->kept[axis] = min_int(max_int(own[axis], least[axis]), most[axis]);
    double cover = fmax((double)f->kept[0] / (double)own[0], (double)f->kept[1] / (double)own[1]);
    for (int axis = 0; axis < 2; axis++) {
        int64_t kept = f->kept[axis];
        f->scaled[axis] = !described ? max_int(kept, llround((double)own[axis] * cover))
                          : shortest ? shortest * own[axis] / min_int(own[0], own[1])
                                     : (int64_t)count_at(described, axis ? "width" : "height");
        if (kept < 1 || kept > LARGEST_SIDE || f->scaled[axis] < kept)
            return MISUSED("a picture cannot be given a side of %" PRId64 " for this model", kept);
        double margin = (double)(f->scaled[axis] - kept) / 2;
        f->first[axis] =
            (int64_t)(flag_at(described, "rounds_margins", false) ? nearbyint(margin) : margin);
    }
    return NULL;
}

static void store_pixels(const Picture *picture, const PixelForm *form, rush_tensor *tensor) {
    int64_t channels = tensor->shape[form->channel_axis], count = picture->height * picture->width;
    for (int64_t i = 0; i < count; i++)
        for (int64_t c = 0; c < channels; c++) {
            const uint8_t *rgb = picture->pixels + 3 * i;
            int byte = channels == 3 ? rgb[form->blue_first ? 2 - c : c]
                                     : (299 * rgb[0] + 587 * rgb[1] + 114 * rgb[2] + 500) / 1000;
            int64_t at = form->channel_axis < form->height_axis ? c * count + i : i * channels + c;
            if (tensor->dtype == RUSH_U8)
                ((uint8_t *)tensor->data)[at] = (uint8_t)byte;
            else
                ((float *)tensor->data)[at] = (float)(byte * form->scale[c] + form->shift[c]);
        }
}

static Status prepare(rush_task *task, const char *path, const rush_tensor_info *input,
                      Arena *arena, Text *file, rush_tensor *tensor) {
    const json_t *described = json_object_get(task->description, "picture");
    PixelForm form = {0};
    TRY(find_axes(input, &form));
    if (described && task->options.pixels)
        return MISUSED("this model says itself how it takes a picture; leave out --pixels");
    if (described)
        read_form(described, &form);
    else
        TRY(choose_range(task->options.pixels, input, &form));
    Picture picture, framed;
    PictureFraming framing;
    TRY(file_read(path, file));
    TRY(status_prefix(
        picture_decode((Bytes){(const uint8_t *)file->chars, file->length}, arena, &picture), "%s",
        path));
    TRY(choose_framing(described, &picture, input->min_shape + form.height_axis,
                       input->max_shape + form.height_axis, &framing));
    TRY(picture_frame(&picture, &framing, arena, &framed));

    int64_t shape[] = {1, 1, 1, 1};
    shape[form.channel_axis] = input->min_shape[form.channel_axis];
    memcpy(shape + form.height_axis, framing.kept, sizeof framing.kept);
    *tensor = host_tensor(input->dtype == RUSH_U8 ? RUSH_U8 : RUSH_F32, NULL, input->rank, shape);
    task->prepared.length = 0;
    if (!(tensor->data = text_add_bytes(&task->prepared, NULL,
                                        tensor_count(tensor) * rush_dtype_size(tensor->dtype))))
        return out_of_memory();
    store_pixels(&framed, &form, tensor);
    return NULL;
}

rush_status rush_prepare_picture(rush_task *task, const char *path, const rush_tensor_info *input,
                                 rush_tensor *tensor) {
    TRY(task_begin(task, !task->description || task->info.sees, "take a picture"));
    Arena arena = {0};
    Text file = {0};
    Status status = prepare(task, path, input, &arena, &file, tensor);
    text_release(&file);
    arena_release(&arena);
    return status;
}
