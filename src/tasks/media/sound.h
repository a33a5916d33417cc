/* Sound as a model hears it: one channel of float32, at its own rate. */
#pragma once

#include "tasks/task.h"

typedef struct Waveform {
    const float *samples;
    size_t count;
} Waveform;

/* The description's `sound`. */
typedef struct Hearing {
    size_t rate, window;      /* samples in a second, and in the longest input */
    bool standardizes;        /* each input gets a mean of 0 and a variance of 1 */
    size_t frame, hop, bands; /* of a spectrogram, or 0 if the model takes samples */
} Hearing;

Status hearing_of(const rush_task *task, Hearing *hearing);
/* Appends the samples to `room`, which is empty. */
Status sound_read(const rush_sound *given, size_t rate, Text *room, Waveform *waveform);

/* Whisper's log-mel spectrogram, of `count` frames of `bands`, in `room`. What is shorter than the
 * window is first filled with silence. */
typedef struct Spectrogram {
    const float *frames;
    size_t count;
} Spectrogram;

Status spectrogram_of(const rush_task *task, const Hearing *hearing, Waveform waveform, Text *room,
                      Spectrogram *spectrogram);

/* These give the model's input, in the task's `prepared`. The second is the window from frame
 * `first` on. */
Status input_of_samples(rush_task *task, const Hearing *hearing, Waveform waveform,
                        rush_tensor *input);
Status input_of_frames(rush_task *task, const Hearing *hearing, Spectrogram spectrogram,
                       size_t first, rush_tensor *input);
