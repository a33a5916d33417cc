#include "tasks/speech/listening.h"

#include "base/options.h"

#include <math.h>

Status deliver_segment(Listening *l, double start, double end) {
    if (!text_add_bytes(&l->text, "", 0))
        return out_of_memory();
    if (!l->text.length)
        return NULL;
    rush_segment segment = {fmin(start, l->seconds), fmin(fmax(start, end), l->seconds),
                            l->text.chars};
    l->text.length = 0;
    l->delivered++;
    return l->request.segment(l->request.user, &segment) ? NULL : fail_cancelled();
}

/* How many samples the next input takes. If more follow, it ends in the quietest tenth of a second
 * of its last third. */
static size_t next_cut(const Hearing *h, Waveform rest) {
    size_t span = h->rate / 10, cut = rest.count;
    double least = INFINITY;
    for (size_t start = h->window / 3 * 2; rest.count > h->window && start + span <= h->window;
         start += span / 2) {
        double energy = 0;
        for (size_t i = start; i < start + span; i++)
            energy += (double)rest.samples[i] * rest.samples[i];
        cut = energy <= least ? start + span / 2 : cut;
        least = fmin(least, energy);
    }
    return cut;
}

static Status transcribe_samples(Listening *l, Waveform whole) {
    double rate = (double)l->hearing.rate;
    for (size_t at = 0, count; at < whole.count; at += count) {
        rush_tensor input;
        count = next_cut(&l->hearing, (Waveform){whole.samples + at, whole.count - at});
        TRY(input_of_samples(l->task, &l->hearing, (Waveform){whole.samples + at, count}, &input));
        TRY((l->task->info.labels ? transcribe_by_labels : transcribe_by_decoder)(
            l, &input, (double)at / rate, (double)(at + count) / rate));
        TRY(task_report(l->task, (size_t)ceil((double)(at + count) / rate),
                        (size_t)ceil(l->seconds)));
    }
    return NULL;
}

static Status listen(Listening *l, const rush_sound *sound, Text rooms[2]) {
    Waveform waveform;
    Spectrogram spectrogram;
    TRY(hearing_of(l->task, &l->hearing));
    if (l->request.language && !json_object_get(l->task->description, "languages"))
        return MISUSED("this model cannot be told a language");
    TRY(sound_read(sound, l->hearing.rate, &rooms[0], &waveform));
    l->seconds = (double)waveform.count / (double)l->hearing.rate;
    if (!l->hearing.bands)
        return transcribe_samples(l, waveform);
    TRY(spectrogram_of(l->task, &l->hearing, waveform, &rooms[1], &spectrogram));
    text_release(&rooms[0]);
    return transcribe_spectrogram(l, spectrogram);
}

rush_status rush_transcribe(rush_task *task, const rush_sound *sound,
                            const rush_transcription *transcription) {
    TRY(task_begin(task, task_is(task, "speech-recognition"), "transcribe"));
    Listening l = {.task = task};
    TRY(OPTIONS_READ(rush_transcription, &l.request, transcription));
    if (!l.request.segment)
        return MISUSED("a transcription needs its `segment` function");
    Text rooms[2] = {{0}};
    Status status = listen(&l, sound, rooms);
    Text *texts[] = {&rooms[0], &rooms[1], &l.text, &l.tokens};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        text_release(texts[i]);
    return status;
}
