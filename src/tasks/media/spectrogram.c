/* The transform works on several frames at once, each in a lane of a vector. */
#include "base/os/mathematics.h"
#include "tasks/media/sound.h"

#include <math.h>

enum { FRAME_LANES = 4 };
/* In powers of ten of the energy: the least, and how far below the loudest any may be. */
#define SILENCE (-10.0F)
#define DYNAMIC_RANGE 8

typedef float FrameLanes __attribute__((vector_size(FRAME_LANES * sizeof(float))));

typedef struct LanePair {
    FrameLanes real, imaginary;
} LanePair;

typedef struct MelBank {
    size_t length, bins, bands;
    float *cosines, *sines; /* of each step of a turn */
    const float *filters;   /* a row of `bins` for each band */
    size_t (*spans)[2];     /* where each row is not 0 */
    LanePair *data, *spare;
} MelBank;

/* Stockham's transform, by each prime factor of the length in turn. Gives where the result is. */
static const LanePair *transform(const MelBank *b) {
    LanePair *from = b->data, *to = b->spare;
    for (size_t left = b->length, stride = 1, radix = 2; left > 1; stride *= radix) {
        while (left % radix)
            radix++;
        left /= radix;
        for (size_t p = 0; p < left; p++)
            for (size_t out = 0; out < radix; out++) {
                LanePair *y = to + stride * (radix * p + out);
                memset(y, 0, stride * sizeof *y);
                for (size_t in = 0; in < radix; in++) {
                    size_t turn = out * (p + in * left) * stride % b->length;
                    const LanePair *x = from + stride * (p + in * left);
                    float c = b->cosines[turn], s = b->sines[turn];
                    for (size_t q = 0; q < stride; q++) {
                        y[q].real += x[q].real * c + x[q].imaginary * s;
                        y[q].imaginary += x[q].imaginary * c - x[q].real * s;
                    }
                }
            }
        LanePair *result = to;
        to = from;
        from = result;
    }
    return from;
}

static Status open_bank(const rush_task *task, const Hearing *h, Arena *arena, Text *filters,
                        MelBank *b) {
    *b = (MelBank){h->frame, h->frame / 2 + 1, .bands = h->bands};
    TRY(task_read_attachment(task, "mel_filters", filters));
    if (filters->length != b->bands * b->bins * sizeof(float))
        return MALFORMED("the attachment `mel_filters` has the wrong size");
    b->filters = (const float *)filters->chars;
    b->cosines = ARENA_NEW(arena, float, b->length);
    b->sines = ARENA_NEW(arena, float, b->length);
    b->spans = arena_array(arena, b->bands, sizeof *b->spans);
    b->data = arena_data(arena, 2 * b->length * sizeof(LanePair));
    if (!b->cosines || !b->sines || !b->spans || !b->data)
        return out_of_memory();
    b->spare = b->data + b->length;
    for (size_t i = 0; i < b->length; i++) {
        b->cosines[i] = (float)cos(2 * M_PI * (double)i / (double)b->length);
        b->sines[i] = (float)sin(2 * M_PI * (double)i / (double)b->length);
    }
    for (size_t i = 0; i < b->bands * b->bins; i++) {
        size_t *span = b->spans[i / b->bins];
        if (b->filters[i] == 0)
            continue;
        span[0] = span[1] ? span[0] : i % b->bins;
        span[1] = i % b->bins + 1;
    }
    return NULL;
}

/* Frames are centred on their hops, in a sound of `length` that is mirrored at both ends. */
static float sample_at(Waveform w, int64_t length, int64_t at) {
    at = at < 0 ? -at : at < length ? at : 2 * (length - 1) - at;
    return at >= 0 && (size_t)at < w.count ? w.samples[at] : 0;
}

static void analyse(const MelBank *b, Waveform w, size_t length, size_t hop, size_t first,
                    float *energies) {
    bool silent = true;
    for (size_t i = 0; i < b->length; i++) {
        float hann = (1 - b->cosines[i]) / 2;
        b->data[i] = (LanePair){0};
        for (size_t lane = 0; lane < FRAME_LANES; lane++) {
            float sample = sample_at(w, (int64_t)length,
                                     (int64_t)((first + lane) * hop + i) - (int64_t)b->length / 2);
            b->data[i].real[lane] = hann * sample;
            silent &= sample == 0;
        }
    }
    const LanePair *bins = silent ? b->data : transform(b);
    for (size_t band = 0; band < b->bands; band++) {
        FrameLanes sum = {0};
        for (size_t k = b->spans[band][0]; k < b->spans[band][1]; k++)
            sum += b->filters[band * b->bins + k] *
                   (bins[k].real * bins[k].real + bins[k].imaginary * bins[k].imaginary);
        for (size_t lane = 0; lane < FRAME_LANES; lane++)
            energies[lane * b->bands + band] = sum[lane] > 1e-10F ? log10f(sum[lane]) : SILENCE;
    }
}

static void level(float *energies, size_t count) {
    float floor = SILENCE;
    for (size_t i = 0; i < count; i++)
        floor = energies[i] - DYNAMIC_RANGE > floor ? energies[i] - DYNAMIC_RANGE : floor;
    for (size_t i = 0; i < count; i++)
        energies[i] = ((energies[i] > floor ? energies[i] : floor) + 4) / 4;
}

Status spectrogram_of(const rush_task *task, const Hearing *h, Waveform waveform, Text *room,
                      Spectrogram *spectrogram) {
    size_t length = waveform.count > h->window ? waveform.count : h->window,
           count = length / h->hop;
    Arena arena = {0};
    Text filters = {0};
    MelBank bank;
    float *energies =
        text_add_bytes(room, NULL, align_up(count, FRAME_LANES) * h->bands * sizeof *energies);
    Status status = energies ? open_bank(task, h, &arena, &filters, &bank) : out_of_memory();
    for (size_t first = 0; !status && first < count; first += FRAME_LANES)
        analyse(&bank, waveform, length, h->hop, first, energies + first * h->bands);
    if (!status)
        level(energies, count * h->bands);
    *spectrogram = (Spectrogram){energies, count};
    text_release(&filters);
    arena_release(&arena);
    return status;
}
