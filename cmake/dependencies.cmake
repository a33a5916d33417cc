# The targets rush_archives and rush_unicode, and where they can be had rush_cmocka and rush_protobuf.
# They are the system's, or are built from RUSH_DEPENDENCY_SOURCES, which scripts/fetch-sources fills.
function(rush_system_library name required)
  pkg_check_modules(${name} ${required} IMPORTED_TARGET GLOBAL ${ARGN})
  if(${name}_FOUND)
    add_library(${name} ALIAS PkgConfig::${name})
  endif()
endfunction()

# The first folder has its headers, and the patterns that follow are its files.
function(rush_source_library name headers)
  list(TRANSFORM ARGN PREPEND ${RUSH_DEPENDENCY_SOURCES}/)
  file(GLOB files ${ARGN})
  add_library(${name} STATIC EXCLUDE_FROM_ALL ${files})
  list(TRANSFORM headers PREPEND ${RUSH_DEPENDENCY_SOURCES}/)
  target_include_directories(${name} SYSTEM PUBLIC ${headers})
  target_compile_options(${name} PRIVATE -w)
  set_target_properties(${name} PROPERTIES C_EXTENSIONS ON EXPORT_COMPILE_COMMANDS OFF)
endfunction()

# Only this header is used, so a cross build may take the host's, but none of its neighbours.
find_file(XXHASH_HEADER xxhash.h REQUIRED PATHS /usr/include NO_CMAKE_FIND_ROOT_PATH)
configure_file(${XXHASH_HEADER} headers/xxhash.h COPYONLY)
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/headers)

if(RUSH_DEPENDENCY_SOURCES)
  rush_source_library(rush_protobuf protobuf-c protobuf-c/protobuf-c/protobuf-c.c)
endif()
if(NOT RUSH_COMPILER)
  return()
endif()

if(NOT RUSH_DEPENDENCY_SOURCES)
  find_package(PkgConfig REQUIRED)
  rush_system_library(rush_archives REQUIRED jansson minizip zlib)
  rush_system_library(rush_unicode REQUIRED libpcre2-8 libutf8proc)
  rush_system_library(rush_protobuf QUIET libprotobuf-c)
  rush_system_library(rush_cmocka QUIET cmocka)
  return()
endif()

set(json_inline inline)
foreach(feature long_long localeconv atomic_builtins sync_builtins)
  set(json_have_${feature} 1)
endforeach()
configure_file(${RUSH_DEPENDENCY_SOURCES}/jansson/src/jansson_config.h.in headers/jansson_config.h)
file(CONFIGURE OUTPUT headers/jansson_private_config.h CONTENT "#define INITIAL_HASHTABLE_ORDER 3")
rush_source_library(rush_archives "jansson/src;zlib;minizip;." jansson/src/*.c
  zlib/adler32.c zlib/crc32.c zlib/deflate.c zlib/inf*.c zlib/trees.c zlib/zutil.c
  minizip/ioapi.c minizip/unzip.c minizip/zip.c)
target_compile_definitions(rush_archives PRIVATE HAVE_STDINT_H HAVE_ATOMIC_BUILTINS HAVE_FCNTL_H
  HAVE_UNISTD_H HAVE_OPEN HAVE_CLOSE HAVE_READ USE_URANDOM USE_WINDOWS_CRYPTOAPI USE_FILE32API NOCRYPT
  fdopen=fdopen) # which zlib would otherwise hide from macOS's own headers
configure_file(${RUSH_DEPENDENCY_SOURCES}/pcre2/src/pcre2.h.generic headers/pcre2.h COPYONLY)
configure_file(${RUSH_DEPENDENCY_SOURCES}/pcre2/src/config.h.generic pcre2/config.h COPYONLY)
configure_file(${RUSH_DEPENDENCY_SOURCES}/pcre2/src/pcre2_chartables.c.dist pcre2/chartables.c COPYONLY)
set(parts auto_possess compile context error extuni find_bracket jit_compile match match_data newline
  ord2utf script_run string_utils study tables ucd valid_utf xclass)
list(TRANSFORM parts REPLACE "(.+)" "pcre2/src/pcre2_\\1.c")
rush_source_library(rush_unicode "utf8proc;pcre2/src" ${parts} utf8proc/utf8proc.c)
target_sources(rush_unicode PRIVATE ${PROJECT_BINARY_DIR}/pcre2/chartables.c)
target_include_directories(rush_unicode BEFORE PRIVATE ${PROJECT_BINARY_DIR}/pcre2)
target_compile_definitions(rush_unicode PUBLIC PCRE2_STATIC UTF8PROC_STATIC
  PRIVATE HAVE_CONFIG_H HAVE_MEMMOVE SUPPORT_UNICODE PCRE2_CODE_UNIT_WIDTH=8)
rush_source_library(rush_cmocka cmocka/include cmocka/src/cmocka.c)
target_compile_definitions(rush_cmocka PRIVATE HAVE_SIGNAL_H HAVE_INTTYPES_H HAVE_STRINGS_H
  HAVE_GCC_THREAD_LOCAL_STORAGE HAVE_STRUCT_TIMESPEC)
