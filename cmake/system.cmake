# What depends on the operating system:
#   system_sources    the files of src/base/os that serve it
#   system_libraries  what those link
#   link_completely   the options with which a missing symbol is an error
#   link_privately    those with which nothing of a static library is exported
#   origin            the folder of a library or program, in its search path
if(WIN32)
  set(patterns windows/*.c unchanging.c)
  set(system_libraries advapi32)
  set(CMAKE_IMPORT_LIBRARY_SUFFIX .lib) # by which name MSVC takes it too
  set(CMAKE_C_STANDARD_LIBRARIES "")
elseif(APPLE)
  set(patterns posix/*.c macos/*.c)
  add_link_options(LINKER:-dead_strip)
  set(origin @loader_path)
  set(CMAKE_BUILD_WITH_INSTALL_NAME_DIR ON)
  set(CMAKE_INSTALL_NAME_DIR @rpath)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL wasm32)
  set(WEB ON)
  set(patterns web/*.c unchanging.c posix/mathematics.c)
  # The linker needs these too, to choose the C library that goes with them.
  string(APPEND CMAKE_C_FLAGS " -mcpu=generic+simd128+atomics+bulk_memory")
  set(CMAKE_POSITION_INDEPENDENT_CODE OFF)
else()
  set(patterns posix/*.c linux/*.c)
  set(system_libraries m -pthread ${CMAKE_DL_LIBS})
  add_link_options(LINKER:--gc-sections LINKER:--as-needed)
  set(link_completely LINKER:--no-undefined)
  if(NOT RUSH_ZIG) # which lacks the option, and builds nothing that needs it
    set(link_privately LINKER:--exclude-libs,ALL)
  endif()
  set(origin $ORIGIN)
endif()
if(ANDROID OR CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64 AND CMAKE_SYSTEM_NAME STREQUAL Linux)
  # Android needs 16 KB, and some Linux kernels for Arm have pages of 64.
  add_link_options(LINKER:-z,max-page-size=$<IF:$<BOOL:${ANDROID}>,16384,65536>)
endif()

list(APPEND patterns contents.c isa.c listing.c)
list(TRANSFORM patterns PREPEND ${PROJECT_SOURCE_DIR}/src/base/os/)
file(GLOB system_sources CONFIGURE_DEPENDS ${patterns})
