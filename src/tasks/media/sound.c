#include "tasks/media/sound.h"

#include "base/options.h"
#include "base/os/path.h"
#include "tasks/media/libraries.h"

#include <math.h>
#include <sndfile.h>
#include <soxr.h>
#include <stdlib.h>

enum { BLOCK_FRAMES = 1 << 13, MOST_CHANNELS = 1024, LEAST_RATE = 1000, MOST_RATE = 1 << 20 };

/* ---- One channel, at the model's rate ---- */

#define SOXR_FUNCTIONS(X) X(soxr_create) X(soxr_process) X(soxr_delete)

typedef struct SoxrLibrary {
    SOXR_FUNCTIONS(FUNCTION_POINTER)
} SoxrLibrary;

typedef struct Mixer {
    Text *samples;
    size_t channels, frames;
    SoxrLibrary library;
    soxr_t resampler; /* NULL if the rates are the same */
} Mixer;

static Status mixer_open(Mixer *m, int channels, int rate, size_t wanted_rate) {
    static const char *const names[] = {SOXR_FUNCTIONS(FUNCTION_NAME) NULL};
    if (channels < 1 || channels > MOST_CHANNELS || rate < LEAST_RATE || rate > MOST_RATE)
        return MISUSED("sound has from 1 to %d channels and a rate from %d to %d, not %d and %d",
                       MOST_CHANNELS, LEAST_RATE, MOST_RATE, channels, rate);
    m->channels = (size_t)channels;
    if ((size_t)rate == wanted_rate)
        return NULL;
    TRY(media_library_load(&(MediaLibrary){"soxr", 0, "libsoxr0", "changing a sound's rate", names},
                           &m->library));
    m->resampler = m->library.soxr_create(rate, (double)wanted_rate, 1, NULL, NULL, NULL, NULL);
    return m->resampler ? NULL : out_of_memory();
}

/* NULL drains the resampler. */
static Status resample(Mixer *m, const float *mono, size_t count) {
    size_t taken = 0, made = 0;
    do {
        float block[BLOCK_FRAMES];
        const char *error = m->library.soxr_process(m->resampler, mono, count, mono ? &taken : NULL,
                                                    block, BLOCK_FRAMES, &made);
        if (error)
            return fail(RUSH_SYSTEM, "cannot change the sound's rate: %s", error);
        text_add_bytes(m->samples, block, made * sizeof *block);
        mono = mono ? mono + taken : NULL;
        count -= taken;
    } while (mono ? count : made);
    return NULL;
}

/* At most a block. */
static Status mixer_add(Mixer *m, const float *frames, size_t count) {
    float mono[BLOCK_FRAMES];
    for (size_t i = 0; i < count; i++) {
        float sum = 0;
        for (size_t c = 0; c < m->channels; c++)
            sum += frames[i * m->channels + c];
        if (!isfinite(mono[i] = sum / (float)m->channels))
            return MISUSED("sample %zu is not finite", m->frames + i);
    }
    m->frames += count;
    if (m->resampler)
        TRY(resample(m, mono, count));
    else
        text_add_bytes(m->samples, mono, count * sizeof *mono);
    return m->samples->failed ? out_of_memory() : NULL;
}

static Status mixer_close(Mixer *m, Status status) {
    if (m->resampler) {
        status = status ? status : resample(m, NULL, 0);
        m->library.soxr_delete(m->resampler);
    }
    return status               ? status
           : m->samples->failed ? out_of_memory()
           : m->samples->length ? NULL
                                : MISUSED("it holds no sound");
}

/* ---- Files ---- */

#define SNDFILE_FUNCTIONS(X) X(sf_readf_float) X(sf_error) X(sf_strerror) X(sf_command) X(sf_close)
#ifdef _WIN32
#define OPEN_SOUND "sf_wchar_open"
#else
#define OPEN_SOUND "sf_open"
#endif

typedef struct SndfileLibrary {
    SNDFILE *(*open)(const void *path, int mode, SF_INFO *info);
    SNDFILE_FUNCTIONS(FUNCTION_POINTER)
} SndfileLibrary;

/* The library reads what is left of a WAV file, and notes the loss only in its log. One that was
 * written to a pipe claims a huge length. */
static bool is_cut_short(const SndfileLibrary *library, SNDFILE *file, const SF_INFO *info,
                         size_t frames) {
    if ((info->format & SF_FORMAT_TYPEMASK) == SF_FORMAT_FLAC)
        return info->frames != SF_COUNT_MAX && (sf_count_t)frames < info->frames;
    char log[8192] = "", *end;
    library->sf_command(file, SFC_GET_LOG_INFO, log, sizeof log - 1);
    const char *line = strstr(log, "\ndata : ");
    long long claimed = line ? strtoll(line + strlen("\ndata : "), &end, 10) : 0;
    return line && claimed < 0x7f000000 && starts_with(end, " (should be ") &&
           strtoll(end + strlen(" (should be "), NULL, 10) + 1 < claimed;
}

static Status read_frames(const SndfileLibrary *library, SNDFILE *file, const SF_INFO *info,
                          size_t rate, Mixer *m) {
    TRY(mixer_open(m, info->channels, info->samplerate, rate));
    float *block = memory_allocate(BLOCK_FRAMES * m->channels * sizeof *block);
    Status status = block ? NULL : out_of_memory();
    for (sf_count_t count;
         !status && (count = library->sf_readf_float(file, block, BLOCK_FRAMES)) > 0;)
        status = library->sf_error(file)
                     ? MALFORMED("it is damaged: %s", library->sf_strerror(file))
                     : mixer_add(m, block, (size_t)count);
    memory_release(block);
    return !status && is_cut_short(library, file, info, m->frames)
               ? MALFORMED("it is damaged, or cut short")
               : status;
}

static Status read_file(const char *path, size_t rate, Arena *arena, Mixer *m) {
    static const char *const names[] = {OPEN_SOUND, SNDFILE_FUNCTIONS(FUNCTION_NAME) NULL};
    SndfileLibrary library;
    const void *own_path;
    if (!path_exists(path) || path_is_folder(path))
        return fail(RUSH_SYSTEM, "there is no such file");
    TRY(media_library_load(&(MediaLibrary){"sndfile", 1, "libsndfile1", "reading sound", names},
                           &library));
    TRY(path_for_system(path, arena, &own_path));
    SF_INFO info = {0};
    SNDFILE *file = library.open(own_path, SFM_READ, &info);
    if (!file)
        return MALFORMED("it is empty, damaged, or not WAV, FLAC, Ogg or MP3: %s",
                         library.sf_strerror(NULL));
    Status status = read_frames(&library, file, &info, rate, m);
    library.sf_close(file);
    return status;
}

static Status read_samples(const rush_sound *sound, size_t rate, Mixer *m) {
    TRY(mixer_open(m, sound->channels, sound->rate, rate));
    for (size_t at = 0; sound->samples && at < sound->frames; at += BLOCK_FRAMES)
        TRY(mixer_add(m, sound->samples + at * m->channels,
                      sound->frames - at < BLOCK_FRAMES ? sound->frames - at : BLOCK_FRAMES));
    return NULL;
}

Status sound_read(const rush_sound *given, size_t rate, Text *room, Waveform *waveform) {
    rush_sound sound;
    TRY(OPTIONS_READ(rush_sound, &sound, given));
    Arena arena = {0};
    Mixer mixer = {.samples = room};
    Status status = mixer_close(&mixer, sound.path ? read_file(sound.path, rate, &arena, &mixer)
                                                   : read_samples(&sound, rate, &mixer));
    arena_release(&arena);
    *waveform = (Waveform){(const float *)room->chars, room->length / sizeof(float)};
    return status_prefix(status, "%s", sound.path ? sound.path : "the recording");
}
