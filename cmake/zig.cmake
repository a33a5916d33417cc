# Cross-builds with Zig's clang, which has the C library of every system:
#   cmake --toolchain THIS_FILE -DRUSH_TARGET=x86_64-windows-gnu -DRUSH_ZIG=path/to/zig
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES RUSH_TARGET RUSH_ZIG)
string(REGEX MATCH "^[^-]+" CMAKE_SYSTEM_PROCESSOR ${RUSH_TARGET})
if(RUSH_TARGET MATCHES windows)
  set(CMAKE_SYSTEM_NAME Windows)
  set(CMAKE_RC_COMPILER ${RUSH_ZIG} CACHE FILEPATH "Never run")
elseif(RUSH_TARGET MATCHES macos)
  set(CMAKE_SYSTEM_NAME Darwin)
  set(CMAKE_INSTALL_NAME_TOOL ${RUSH_ZIG} CACHE FILEPATH "Never run")
elseif(RUSH_TARGET MATCHES wasm)
  set(CMAKE_SYSTEM_NAME Generic)
else()
  set(CMAKE_SYSTEM_NAME Linux)
endif()

set(CMAKE_C_COMPILER ${RUSH_ZIG} cc)
set(CMAKE_C_COMPILER_TARGET ${RUSH_TARGET})
# Unlike other compilers it adds debugging information and checks, unless it is told not to.
set(CMAKE_C_FLAGS_INIT "-g0 -fno-sanitize=undefined")
# It builds the C library anew for each way of linking, which takes minutes, so there is only one.
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-O2 -s")
endforeach()
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)
set(CMAKE_AR ${RUSH_ZIG} CACHE FILEPATH "")
set(CMAKE_USER_MAKE_RULES_OVERRIDE_C ${CMAKE_CURRENT_LIST_DIR}/zig-rules.cmake)
