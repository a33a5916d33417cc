/* From sound to a model's input. */
#include "tasks/media/sound.h"

#include <math.h>

enum { LONGEST_FRAME = 1 << 12, LONGEST_WINDOW = 1 << 24, MOST_BANDS = 1 << 10 };

Status hearing_of(const rush_task *task, Hearing *h) {
    const json_t *sound = json_object_get(task->description, "sound");
    *h = (Hearing){
        count_at(sound, "rate"),  count_at(sound, "window"), flag_at(sound, "standardizes", false),
        count_at(sound, "frame"), count_at(sound, "hop"),    count_at(sound, "bands")};
    bool frames_fit = h->frame > 1 && h->frame <= LONGEST_FRAME && h->hop >= h->frame / 16 + 1 &&
                      h->hop <= h->window && h->bands <= MOST_BANDS;
    return h->rate >= 100 && h->window >= h->rate && h->window <= LONGEST_WINDOW &&
                   (!h->bands || frames_fit)
               ? NULL
               : MALFORMED("task.json has an invalid `sound`");
}

static float *lend(rush_task *task, int rank, const int64_t *shape, rush_tensor *input) {
    *input = host_tensor(RUSH_F32, NULL, rank, shape);
    task->prepared.length = 0;
    return input->data = text_add_bytes(&task->prepared, NULL, tensor_count(input) * sizeof(float));
}

Status input_of_samples(rush_task *task, const Hearing *h, Waveform w, rush_tensor *input) {
    const rush_method_info *method;
    TRY(task_method(task, task->info.method, 1, 2, &method));
    int64_t least = method->inputs[0]->min_shape[1];
    float *samples =
        lend(task, 2, (int64_t[]){1, (int64_t)w.count > least ? (int64_t)w.count : least}, input);
    if (!samples)
        return out_of_memory();
    double mean = 0, variance = 0;
    for (size_t i = 0; h->standardizes && i < w.count; i++)
        mean += w.samples[i] / (double)w.count;
    for (size_t i = 0; h->standardizes && i < w.count; i++)
        variance += (w.samples[i] - mean) * (w.samples[i] - mean) / (double)w.count;
    double gain = h->standardizes ? 1 / sqrt(variance + 1e-7) : 1;
    for (size_t i = 0; i < w.count; i++)
        samples[i] = (float)((w.samples[i] - mean) * gain);
    return NULL;
}

Status input_of_frames(rush_task *task, const Hearing *h, Spectrogram s, size_t first,
                       rush_tensor *input) {
    size_t frames = h->window / h->hop;
    float *rows = lend(task, 3, (int64_t[]){1, (int64_t)h->bands, (int64_t)frames}, input);
    for (size_t i = 0; rows && i < frames && first + i < s.count; i++)
        for (size_t band = 0; band < h->bands; band++)
            rows[band * frames + i] = s.frames[(first + i) * h->bands + band];
    return rows ? NULL : out_of_memory();
}

static Status prepare(rush_task *task, const rush_sound *sound, Text rooms[2],
                      rush_tensor *tensor) {
    Hearing h;
    Waveform waveform;
    Spectrogram spectrogram;
    TRY(hearing_of(task, &h));
    TRY(sound_read(sound, h.rate, &rooms[0], &waveform));
    if (waveform.count > h.window)
        return MISUSED("the recording lasts %.1f seconds, and one input holds %.1f\nhelp: "
                       "`rushlight transcribe` takes any length",
                       (double)waveform.count / (double)h.rate, (double)h.window / (double)h.rate);
    if (!h.bands)
        return input_of_samples(task, &h, waveform, tensor);
    TRY(spectrogram_of(task, &h, waveform, &rooms[1], &spectrogram));
    return input_of_frames(task, &h, spectrogram, 0, tensor);
}

rush_status rush_prepare_sound(rush_task *task, const rush_sound *sound, rush_tensor *tensor) {
    TRY(task_begin(task, task->info.hears, "take sound"));
    Text rooms[2] = {{0}};
    Status status = prepare(task, sound, rooms, tensor);
    text_release(&rooms[0]);
    text_release(&rooms[1]);
    return status;
}
