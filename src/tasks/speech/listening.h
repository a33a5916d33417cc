/* One recording that is being transcribed. */
#pragma once

#include "tasks/media/sound.h"

typedef struct Listening {
    rush_task *task;
    rush_transcription request;
    Hearing hearing;
    double seconds;    /* of the whole */
    size_t delivered;  /* segments */
    Text text, tokens; /* of the segment or window at hand */
} Listening;

/* Hands `text` to the caller, unless it is empty, and clears it. */
Status deliver_segment(Listening *l, double start, double end);

/* A model with a decoder. The first takes a whole spectrogram, window by window. The second takes
 * one input, which lasts from `start` to `end`. */
Status transcribe_spectrogram(Listening *l, Spectrogram spectrogram);
Status transcribe_by_decoder(Listening *l, const rush_tensor *input, double start, double end);
/* A model that labels each frame. */
Status transcribe_by_labels(Listening *l, const rush_tensor *input, double start, double end);
