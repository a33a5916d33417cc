cmake_minimum_required(VERSION 3.22)
file(STRINGS include/rushlight.h version REGEX "define RUSH_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(rushlight VERSION ${version} LANGUAGES C
  DESCRIPTION "Compile PyTorch models ahead of time, and run them without PyTorch")

option(RUSH_WERROR "Treat warnings as errors" OFF)
option(RUSH_SANITIZE "Build with AddressSanitizer and UBSan, and verify after each pass" OFF)
option(RUSH_FUZZ "Link the fuzz targets with libFuzzer; needs clang, RUSH_SANITIZE and RUSH_TESTS" OFF)
option(RUSH_TESTS "Build the C tests" OFF)
option(RUSH_PYTHON "Build the Python extension" OFF)
option(RUSH_CUDA "Build the cuda backend, if NVIDIA's libraries are there" ON)
set(RUSH_LINKED_BACKENDS "" CACHE STRING "The plug-ins to link into the libraries and the command")
set(RUSH_BACKEND_FOLDERS "" CACHE STRING "Folders of further plug-ins to build")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(SKBUILD)
  # A wheel puts the command in the bin/ of its environment, and the plug-ins in the package.
  set(CMAKE_INSTALL_BINDIR ${SKBUILD_SCRIPTS_DIR})
  set(CMAKE_INSTALL_LIBDIR ${SKBUILD_PLATLIB_DIR}/rushlight)
endif()
include(GNUInstallDirs)
# Backends that are loaded by name lie beside whatever loads them, or in the lib/ beside its bin/.
# The build uses the same paths: a path that is rewritten on install is padded with empty entries,
# and those would search the working folder.
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_INSTALL_RPATH "$ORIGIN" "$ORIGIN/../lib")

add_compile_options(-Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes
  -Werror=implicit-function-declaration -ffp-contract=off -fno-math-errno
  -ffunction-sections -fdata-sections -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
add_link_options(LINKER:--gc-sections LINKER:--as-needed)
if(RUSH_WERROR)
  add_compile_options(-Werror)
endif()
if(RUSH_SANITIZE)
  add_compile_options(-Og -g1 -UNDEBUG -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()
if(RUSH_FUZZ)
  # Tracing comparisons would slow every kernel, and clang lacks the macro that gcc has.
  add_compile_options(-fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp
    -D__SANITIZE_ADDRESS__)
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(ARCHIVES REQUIRED IMPORTED_TARGET jansson minizip zlib)

# The C files under the given folders of src/.
function(rush_sources result)
  list(TRANSFORM ARGN REPLACE "(.+)" "${PROJECT_SOURCE_DIR}/src/\\1/*.c")
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${ARGN})
  set(${result} ${files} PARENT_SCOPE)
endfunction()

include(cmake/embed.cmake)
include(cmake/linked.cmake)

# Writes generated/FILE, with a line LISTED(name) for each match of the pattern in a folder of src/.
# So a new operator or table of converters needs no list to be edited.
function(rush_list file folder pattern)
  rush_sources(sources ${folder})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
  foreach(source IN LISTS sources)
    file(STRINGS ${source} found REGEX "^${pattern}")
    list(APPEND lines ${found})
  endforeach()
  list(TRANSFORM lines REPLACE "^${pattern}.*" "LISTED(\\1)\n")
  list(SORT lines)
  string(JOIN "" text ${lines})
  file(CONFIGURE OUTPUT generated/${file} CONTENT "${text}")
endfunction()
rush_list(core_ops.def ops "const Op op_([a-z0-9_]+)")
rush_list(converter_tables.def import/converters "const Converter ([a-z0-9_]+)_converters")
include_directories(${PROJECT_BINARY_DIR}/generated)

rush_sources(runtime_sources base ir ops rewrite format backends/reference runtime)
add_library(rush_runtime STATIC ${runtime_sources})
target_include_directories(rush_runtime PUBLIC include src)
target_link_libraries(rush_runtime PUBLIC m Threads::Threads ${CMAKE_DL_LIBS})

rush_sources(compiler_sources arrays import passes quant compiler)
add_library(rush_compiler STATIC ${compiler_sources})
rush_embed(rush_compiler page_markup src/compiler/page/page.html)
rush_embed(rush_compiler page_script src/compiler/page/page.js)
target_link_libraries(rush_compiler PUBLIC rush_runtime PkgConfig::ARCHIVES)

add_subdirectory(src/backends/cpu)

# A shared library with all that the given static ones export.
function(rush_shared_library name)
  list(TRANSFORM ARGN REPLACE "(.+)" "$<TARGET_OBJECTS:\\1>" OUTPUT_VARIABLE objects)
  add_library(${name} SHARED ${objects})
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${name} PRIVATE ${ARGN})
  target_link_options(${name} PRIVATE LINKER:--no-undefined)
  # The interface only grows, so what is linked against one release loads every later one.
  set_target_properties(${name} PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
  install(TARGETS ${name} EXPORT rushlight COMPONENT libraries
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endfunction()

rush_shared_library(rushlight rush_runtime)
rush_shared_library(rushlight-compiler rush_compiler rush_runtime)
install(DIRECTORY include/ TYPE INCLUDE COMPONENT libraries)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(rush_cli ${cli_sources})
set_target_properties(rush_cli PROPERTIES OUTPUT_NAME rushlight)
target_link_libraries(rush_cli PRIVATE rush_compiler)
install(TARGETS rush_cli COMPONENT command)

add_subdirectory(src/backends/kit)
add_subdirectory(src/backends/qnn)
add_subdirectory(src/backends/ethos_u)
if(RUSH_CUDA)
  add_subdirectory(src/backends/cuda)
endif()
foreach(folder ${RUSH_BACKEND_FOLDERS})
  cmake_path(ABSOLUTE_PATH folder)
  string(MAKE_C_IDENTIFIER ${folder} id)
  add_subdirectory(${folder} backends/${id})
endforeach()
rush_link_backends(rush_runtime ${RUSH_LINKED_BACKENDS})
if(RUSH_PYTHON)
  add_subdirectory(python)
endif()
if(NOT SKBUILD)
  add_subdirectory(examples)
  add_subdirectory(packaging)
endif()
if(RUSH_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
