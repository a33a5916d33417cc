#include "backends/cpu/kernels/float/clipped.h"

#include "backends/cpu/kernels/float/sweep.h"

/* Where an output's window begins. */
typedef struct WindowCorner {
    int64_t image, at[SPATIAL];
} WindowCorner;

static WindowCorner corner_of(const Conv *conv, int64_t pixel) {
    WindowCorner corner;
    for (int i = WIDTH; i >= 0; pixel /= conv->out[i--])
        corner.at[i] = pixel % conv->out[i] * conv->stride[i] - conv->before[i];
    corner.image = pixel;
    return corner;
}

/* The inputs under a tap, and the outputs that they are for. Returns how many there are. */
static int64_t find_rows(const ClippedBlock *b, const WindowCorner *corners, int64_t tap,
                         const float **rows, float **targets) {
    const Conv *conv = b->conv;
    int64_t shift[SPATIAL], count = 0;
    for (int i = WIDTH; i >= 0; tap /= conv->kernel[i--])
        shift[i] = tap % conv->kernel[i] * conv->dilation[i];
    for (int64_t n = 0; n < b->pixels; n++) {
        int64_t pixel = corners[n].image;
        int i = 0;
        for (; i < SPATIAL && (uint64_t)(corners[n].at[i] + shift[i]) < (uint64_t)conv->in[i]; i++)
            pixel = pixel * conv->in[i] + corners[n].at[i] + shift[i];
        if (i < SPATIAL)
            continue;
        rows[count] = b->x + pixel * conv->inputs;
        targets[count++] = b->y + (b->first_pixel + n) * b->y_stride;
    }
    return count;
}

static void add_tap(const ClippedBlock *b, const WindowCorner *corners, int64_t tap) {
    static const int64_t start = 0;
    const float *rows[MAX_BLOCK_ROWS];
    float *targets[MAX_BLOCK_ROWS];
    int64_t inputs = b->conv->inputs, depth = volume(b->conv->kernel) * inputs;
    int64_t count = find_rows(b, corners, tap, rows, targets);
    Sweep s = {.rows = rows,
               .row_count = count,
               .run_offsets = &start,
               .run_length = inputs,
               .depth = inputs,
               .c = b->scratch,
               .c_stride = SWEEP_COLUMNS,
               .ahead_step = sweep_pace(count, inputs, inputs * PANEL, b->format),
               .ahead_stride = depth * PANEL * weight_formats[b->format].size};
    for (int64_t column = b->first_column; count && column < b->end_column;
         column += SWEEP_COLUMNS) {
        s.columns = min_int(SWEEP_COLUMNS, b->end_column - column);
        PanelStretch stretch = {
            weights_plus(b->panels, b->format, column * depth + tap * inputs * PANEL),
            b->format,
            depth * PANEL,
            inputs,
            s.columns,
            finish_from(b->finish, 0, column).gains};
        s.panel = floats_of(&stretch, b->scratch + (int64_t)MAX_BLOCK_ROWS * SWEEP_COLUMNS,
                            &s.panel_stride);
        s.ahead = (uintptr_t)stretch.weights + SWEEP_COLUMNS / PANEL * s.ahead_stride;
        ISA_NAME(gemm_sweep)(&s);
        for (int64_t n = 0; n < count; n++)
            for (int64_t c = 0; c < s.columns; c += LANES) {
                float *to = targets[n] + column + c;
                Vec share = load_lanes(s.c + n * SWEEP_COLUMNS + c, s.columns - c);
                store_lanes(to, load_lanes(to, s.columns - c) + share, s.columns - c);
            }
    }
}

static void block(const ClippedBlock *b) {
    assert(b->pixels <= MAX_BLOCK_ROWS && b->first_column % PANEL == 0 && b->conv->groups == 1);
    int64_t columns = b->end_column - b->first_column;
    int64_t offset = b->first_pixel * b->y_stride + b->first_column;
    float *y = b->y + offset;
    WindowCorner corners[MAX_BLOCK_ROWS];
    for (int64_t n = 0; n < b->pixels; n++) {
        corners[n] = corner_of(b->conv, b->first_pixel + n);
        memset(y + n * b->y_stride, 0, sizeof(float) * columns);
    }
    for (int64_t tap = 0; tap < volume(b->conv->kernel); tap++)
        add_tap(b, corners, tap);

    const Finish finish = finish_from(b->finish, offset, b->first_column);
    for (int64_t n = 0; n < b->pixels; n++)
        for (int64_t c = 0; c < columns; c += LANES) {
            int64_t at = n * b->y_stride + c;
            Vec bias = finish.bias ? load_lanes(finish.bias + c, columns - c) : (Vec){0};
            finish_store(&finish, y, at, load_lanes(y + at, columns - c) + bias, columns - c);
        }
    finish_rows(&finish, y, b->y_stride, b->pixels, columns);
}

const ClippedKernels ISA_NAME(clipped_kernels) = {block};
