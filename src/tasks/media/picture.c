#include "tasks/media/picture.h"

#include "tasks/media/libraries.h"

#include <inttypes.h>
#include <png.h>
#include <setjmp.h>
#include <turbojpeg.h>

#define DAMAGED(...) fail(RUSH_INVALID_FILE, __VA_ARGS__)
#define JPEG_START "\xff\xd8\xff"
#define PNG_START "\x89PNG\r\n\x1a\n"

enum { MOST_PIXELS = 1 << 27, LONGEST_SIDE = 1 << 16 };

static bool begins_with(Bytes file, const char *start) {
    return file.count >= strlen(start) && memcmp(file.data, start, strlen(start)) == 0;
}

bool is_picture(Bytes file) {
    return begins_with(file, JPEG_START) || begins_with(file, PNG_START);
}

/* 0 past the end. */
static uint32_t number_in(Bytes bytes, size_t at, size_t width, bool little_endian) {
    uint32_t number = 0;
    for (size_t i = 0; at < bytes.count && width <= bytes.count - at && i < width; i++)
        number = number << 8 | bytes.data[little_endian ? at + width - 1 - i : at + i];
    return number;
}

static Status allocate(Picture *picture, int64_t height, int64_t width, int channels,
                       Arena *arena) {
    if (height > LONGEST_SIDE || width > LONGEST_SIDE || height * width > MOST_PIXELS)
        return fail(RUSH_UNSUPPORTED,
                    "it is %" PRId64 " x %" PRId64
                    ", and a picture may have at most %d pixels, and %d on a side",
                    width, height, MOST_PIXELS, LONGEST_SIDE);
    if (height < 1 || width < 1)
        return DAMAGED("it is damaged: it has no size");
    *picture = (Picture){arena_data(arena, (uint64_t)(height * width * channels)), height, width};
    return picture->pixels ? NULL : out_of_memory();
}

/* ---- EXIF ---- */

/* The tag's value, from 1 to 8, in EXIF's TIFF structure; or else 0. */
static unsigned orientation_in(Bytes tiff) {
    enum { ORIENTATION = 0x112, ENTRY_BYTES = 12 };
    bool little = begins_with(tiff, "II");
    size_t table = number_in(tiff, 4, 4, little);
    for (size_t i = 0; i < number_in(tiff, table, 2, little); i++)
        if (number_in(tiff, table + 2 + i * ENTRY_BYTES, 2, little) == ORIENTATION)
            return number_in(tiff, table + 2 + i * ENTRY_BYTES + 8, 2, little);
    return 0;
}

static Bytes exif_of_jpeg(Bytes file) {
    enum { APP1 = 0xffe1, START_OF_SCAN = 0xffda, HEADER = 10 };
    for (size_t at = 2; at + HEADER < file.count && file.data[at] == 0xff &&
                        number_in(file, at, 2, false) != START_OF_SCAN;
         at += 2 + number_in(file, at + 2, 2, false))
        if (number_in(file, at, 2, false) == APP1 && memcmp(file.data + at + 4, "Exif\0", 6) == 0)
            return (Bytes){file.data + at + HEADER, file.count - at - HEADER};
    return (Bytes){0};
}

static Status turn_upright(Picture *picture, unsigned orientation, Arena *arena) {
    if (orientation < 2 || orientation > 8)
        return NULL;
    Picture stored = *picture;
    bool transposed = orientation > 4;
    bool flips_columns = orientation == 2 || orientation == 3 || orientation >= 7;
    bool flips_rows = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    TRY(allocate(picture, transposed ? stored.width : stored.height,
                 transposed ? stored.height : stored.width, 3, arena));
    for (int64_t y = 0; y < picture->height; y++)
        for (int64_t x = 0; x < picture->width; x++) {
            int64_t row = transposed ? x : y, column = transposed ? y : x;
            row = flips_rows ? stored.height - 1 - row : row;
            column = flips_columns ? stored.width - 1 - column : column;
            memcpy(picture->pixels + 3 * (y * picture->width + x),
                   stored.pixels + 3 * (row * stored.width + column), 3);
        }
    return NULL;
}

/* ---- JPEG ---- */

#define JPEG_FUNCTIONS(X)                                                                          \
    X(tjInitDecompress)                                                                            \
    X(tjDecompressHeader3) X(tjDecompress2) X(tjGetErrorStr2) X(tjGetErrorCode) X(tjDestroy)

typedef struct JpegLibrary {
    JPEG_FUNCTIONS(FUNCTION_POINTER)
} JpegLibrary;

/* Cameras earn warnings that lose nothing, as for padding between markers. */
static Status jpeg_outcome(const JpegLibrary *jpeg, tjhandle handle, int result) {
    const char *message = result ? jpeg->tjGetErrorStr2(handle) : "";
    bool loses =
        strstr(message, "remature") || strstr(message, "bad ") || strstr(message, "instead of");
    return result && (loses || jpeg->tjGetErrorCode(handle) == TJERR_FATAL)
               ? DAMAGED("it cannot be decoded: %s", message)
               : NULL;
}

static Status decompress(const JpegLibrary *jpeg, tjhandle handle, Bytes file, Arena *arena,
                         Picture *picture) {
    int width = 0, height = 0, sampling, colors = 0;
    unsigned long length = (unsigned long)file.count;
    TRY(jpeg_outcome(
        jpeg, handle,
        jpeg->tjDecompressHeader3(handle, file.data, length, &width, &height, &sampling, &colors)));
    bool inks = colors == TJCS_CMYK || colors == TJCS_YCCK;
    TRY(allocate(picture, height, width, inks ? 4 : 3, arena));
    uint8_t *pixels = picture->pixels;
    TRY(jpeg_outcome(jpeg, handle,
                     jpeg->tjDecompress2(handle, file.data, length, pixels, width, 0, height,
                                         inks ? TJPF_CMYK : TJPF_RGB,
                                         TJFLAG_ACCURATEDCT | TJFLAG_LIMITSCANS)));
    for (int64_t i = 0; inks && i < 3 * picture->height * picture->width;
         i++) /* which are stored inverted */
        pixels[i] = (uint8_t)((pixels[i / 3 * 4 + i % 3] * pixels[i / 3 * 4 + 3] + 127) / 255);
    return NULL;
}

static Status decode_jpeg(Bytes file, Arena *arena, Picture *picture) {
    static const char *const names[] = {JPEG_FUNCTIONS(FUNCTION_NAME) NULL};
    JpegLibrary jpeg;
    TRY(media_library_load(
        &(MediaLibrary){"turbojpeg", 0, "libturbojpeg0", "reading a JPEG", names}, &jpeg));
    tjhandle handle = jpeg.tjInitDecompress();
    if (!handle)
        return out_of_memory();
    Status status = decompress(&jpeg, handle, file, arena, picture);
    jpeg.tjDestroy(handle);
    return status ? status : turn_upright(picture, orientation_in(exif_of_jpeg(file)), arena);
}

/* ---- PNG ---- */

#define PNG_FUNCTIONS(X)                                                                           \
    X(png_create_read_struct)                                                                      \
    X(png_create_info_struct)                                                                      \
    X(png_set_read_fn) X(png_read_png) X(png_get_rows) X(png_get_eXIf_1) X(png_destroy_read_struct)

typedef struct PngLibrary {
    PNG_FUNCTIONS(FUNCTION_POINTER)
} PngLibrary;

typedef struct PngReading {
    PngLibrary library;
    Bytes left;
    jmp_buf escape;
    Status status;
} PngReading;

/* The library's callbacks could find it only through the library's own functions. */
static _Thread_local PngReading *reading;

static void give_up(png_structp png, const char *message) {
    (void)png;
    reading->status = DAMAGED("it cannot be decoded: %s", message);
    longjmp(reading->escape, 1);
}

static void ignore(png_structp png, const char *message) {
    (void)png, (void)message;
}

static void give_bytes(png_structp png, png_bytep to, size_t count) {
    if (count > reading->left.count)
        give_up(png, "it is cut short");
    memcpy(to, reading->left.data, count);
    reading->left = (Bytes){reading->left.data + count, reading->left.count - count};
}

static void read_rows(png_structp png, png_infop info) {
    if (setjmp(reading->escape))
        return;
    reading->library.png_set_read_fn(png, NULL, give_bytes);
    reading->library.png_read_png(png, info,
                                  PNG_TRANSFORM_EXPAND | PNG_TRANSFORM_STRIP_16 |
                                      PNG_TRANSFORM_STRIP_ALPHA | PNG_TRANSFORM_GRAY_TO_RGB,
                                  NULL);
}

static Status decode_png(Bytes file, Arena *arena, Picture *picture) {
    enum { WIDTH_AT = 16, HEIGHT_AT = 20 };
    static const char *const names[] = {PNG_FUNCTIONS(FUNCTION_NAME) NULL};
    PngReading r = {.left = file};
    if (file.count < HEIGHT_AT + 4 || memcmp(file.data + WIDTH_AT - 4, "IHDR", 4) != 0)
        return DAMAGED("it is damaged: it has no header");
    TRY(media_library_load(&(MediaLibrary){"png16", 16, "libpng16-16", "reading a PNG", names},
                           &r.library));
    TRY(allocate(picture, number_in(file, HEIGHT_AT, 4, false), number_in(file, WIDTH_AT, 4, false),
                 3, arena));
    png_structp png =
        r.library.png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, give_up, ignore);
    png_infop info = png ? r.library.png_create_info_struct(png) : NULL;
    reading = &r;
    if (info)
        read_rows(png, info);
    reading = NULL;
    Status status = info ? r.status : out_of_memory();
    for (int64_t y = 0; !status && y < picture->height; y++)
        memcpy(picture->pixels + 3 * y * picture->width, r.library.png_get_rows(png, info)[y],
               3 * (size_t)picture->width);
    png_uint_32 exif_bytes = 0;
    png_bytep exif = NULL;
    if (!status && r.library.png_get_eXIf_1(png, info, &exif_bytes, &exif))
        status = turn_upright(picture, orientation_in((Bytes){exif, exif_bytes}), arena);
    r.library.png_destroy_read_struct(&png, &info, NULL);
    return status;
}

Status picture_decode(Bytes file, Arena *arena, Picture *picture) {
    if (!is_picture(file))
        return DAMAGED(file.count ? "it is neither a JPEG nor a PNG" : "it is empty");
    return (begins_with(file, PNG_START) ? decode_png : decode_jpeg)(file, arena, picture);
}
