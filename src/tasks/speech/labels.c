/* Connectionist temporal classification: each run of frames with one label is that label, once. */
#include "tasks/speech/listening.h"

#define PAUSE 0.4 /* seconds between two words, that end a segment */

static size_t best_label(const float *scores, size_t count) {
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        best = scores[i] > scores[best] ? i : best;
    return best;
}

Status transcribe_by_labels(Listening *l, const rush_tensor *input, double start, double end) {
    const rush_task_info *info = &l->task->info;
    rush_tensor scores;
    TRY(task_run(l->task, info->method, input, 1, &scores));
    if (!info->width || scores.rank != 3 || (size_t)scores.shape[2] != info->width)
        return MALFORMED("the model does not score the labels that task.json lists");
    size_t frames = tensor_count(&scores) / info->width, previous = SIZE_MAX;
    double step = (double)input->shape[1] / (double)l->hearing.rate / (double)frames, first = start,
           last = start;
    bool owes_space = l->delivered > 0;
    for (size_t i = 0; i < frames; i++) {
        size_t label = best_label((const float *)scores.data + i * info->width, info->width);
        const char *text = label == previous ? "" : info->labels[label];
        double now = start + (double)i * step;
        previous = label;
        for (; *text == ' '; text++)
            owes_space = l->text.length || l->delivered;
        if (!*text)
            continue;
        if (owes_space && l->request.times && now - last >= PAUSE)
            TRY(deliver_segment(l, first, last));
        first = l->text.length ? first : now;
        last = now + step < end ? now + step : end;
        text_add(&l->text, "%s%s", owes_space ? " " : "", text);
        owes_space = false;
    }
    return deliver_segment(l, first, last);
}
