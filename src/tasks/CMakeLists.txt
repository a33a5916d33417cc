# The decoders are loaded as they are needed, so any build may take the host's headers for them.
foreach(header turbojpeg.h png.h pngconf.h pnglibconf.h sndfile.h soxr.h)
  find_file(RUSH_HEADER_${header} ${header} REQUIRED PATHS /usr/include /opt/homebrew/include
    NO_CMAKE_FIND_ROOT_PATH)
  configure_file(${RUSH_HEADER_${header}} ${PROJECT_BINARY_DIR}/headers/${header} COPYONLY)
endforeach()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/bridge\\.c$")
add_library(rush_tasks STATIC ${sources})
target_include_directories(rush_tasks PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(rush_tasks PUBLIC RUSH_BUILDING)
target_link_libraries(rush_tasks PUBLIC rush_archives rush_unicode ${system_libraries})

add_library(rushlight-tasks SHARED bridge.c ../base/rewording.c $<TARGET_OBJECTS:rush_tasks>
  $<TARGET_OBJECTS:rush_portable>)
target_include_directories(rushlight-tasks PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(rushlight-tasks PUBLIC rushlight PRIVATE rush_tasks)
rush_install_library(rushlight-tasks)
