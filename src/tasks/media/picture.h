/* Pictures of three bytes for each pixel: red, green and blue. */
#pragma once

#include "base/memory.h"
#include "base/os/file.h"

typedef struct Picture {
    uint8_t *pixels;
    int64_t height, width;
} Picture;

/* True of a file that begins as a JPEG or a PNG does. */
bool is_picture(Bytes file);
/* Turned upright, by its EXIF tag. Transparency is dropped. */
Status picture_decode(Bytes file, Arena *arena, Picture *picture);

typedef enum PictureFilter { FILTER_BILINEAR, FILTER_BICUBIC, FILTER_LANCZOS } PictureFilter;

/* On each axis, the height first: a picture is scaled to `scaled`, and `kept` are taken from
 * `first` on. */
typedef struct PictureFraming {
    int64_t scaled[2], first[2], kept[2];
    PictureFilter filter;
} PictureFraming;

/* As Pillow resizes, with its rounding. */
Status picture_frame(const Picture *picture, const PictureFraming *framing, Arena *arena,
                     Picture *result);
