# The host's own sources, less those that bridge.c stands in for and those that only a host needs.
set(src ${PROJECT_SOURCE_DIR}/src)
add_library(rushlight-kit STATIC bridge.c settings.c tools.c values.c $<TARGET_OBJECTS:rush_portable>
  ${src}/ir/layout.c ${src}/ir/type.c ${src}/ir/window.c)
add_library(rushlight::kit ALIAS rushlight-kit)
set(headers ${CMAKE_INSTALL_INCLUDEDIR}/rushlight-kit)
target_include_directories(rushlight-kit PUBLIC
  "$<BUILD_INTERFACE:${src};${PROJECT_SOURCE_DIR}/include>"
  "$<INSTALL_INTERFACE:${headers};${CMAKE_INSTALL_INCLUDEDIR}>")
target_link_libraries(rushlight-kit PUBLIC ${system_libraries})
# A plug-in exports none of the kit, so that it never binds to another release's copy.
if(link_privately)
  target_link_options(rushlight-kit INTERFACE LINKER:--exclude-libs,librushlight-kit.a)
endif()
set_target_properties(rushlight-kit PROPERTIES EXPORT_NAME kit)
install(TARGETS rushlight-kit EXPORT rushlight COMPONENT libraries)
foreach(header backends/kit/kit backends/kit/tools ir/blocks ir/layout ir/type ir/window
    base/bits base/counts base/heap base/macros base/memory base/status base/text
    base/os/clock base/os/cpus base/os/file base/os/folder base/os/library base/os/mathematics
    base/os/path base/os/process base/os/thread)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${src}/${header}.h DESTINATION ${headers}/${folder} COMPONENT libraries)
endforeach()

# Makes three targets of the C files under the calling folder, with any - in ID written as _:
#   rush_ID         their objects;
#   rushlight-NAME  the plug-in, which is installed with `component`;
#   rush_linked_ID  the same for linking into a host, with rush_plugin_open_ID as its one symbol.
# The further arguments are the libraries that it needs.
function(rush_plugin name component)
  string(REPLACE - _ id ${name})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
  add_library(rush_${id} OBJECT ${sources})
  target_include_directories(rush_${id} PUBLIC .)
  target_link_libraries(rush_${id} PUBLIC rushlight-kit ${ARGN})

  add_library(rushlight-${name} MODULE)
  target_link_libraries(rushlight-${name} PRIVATE rush_${id})
  target_link_options(rushlight-${name} PRIVATE ${link_completely} ${link_privately})
  install(TARGETS rushlight-${name} COMPONENT ${component}
    DESTINATION $<IF:$<BOOL:${WIN32}>,${CMAKE_INSTALL_BINDIR},${CMAKE_INSTALL_LIBDIR}>)

  add_custom_command(OUTPUT linked.o DEPENDS rush_${id} $<TARGET_OBJECTS:rush_${id}> rushlight-kit
    COMMAND ${CMAKE_LINKER} -r -o linked.o $<TARGET_OBJECTS:rush_${id}> $<TARGET_FILE:rushlight-kit>
    COMMAND ${CMAKE_OBJCOPY} --redefine-sym rush_plugin_open=rush_plugin_open_${id}
      --keep-global-symbol rush_plugin_open_${id} linked.o
    COMMAND_EXPAND_LISTS)
  add_library(rush_linked_${id} STATIC EXCLUDE_FROM_ALL linked.o)
  set_target_properties(rush_linked_${id} PROPERTIES LINKER_LANGUAGE C)
  target_link_libraries(rush_linked_${id} INTERFACE ${ARGN} ${system_libraries})
endfunction()
