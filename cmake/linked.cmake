# Links the named plug-ins, which rush_plugin has made, into a target, and gives it the table in
# which the registry finds them.
function(rush_link_backends target)
  set(declarations "")
  set(rows "")
  foreach(name ${ARGN})
    string(REPLACE - _ id ${name})
    if(NOT TARGET rush_linked_${id})
      message(FATAL_ERROR "The backend `${name}` cannot be linked in, since it is not built. "
        "A third party's needs its folder in RUSH_BACKEND_FOLDERS.")
    endif()
    target_link_libraries(${target} PUBLIC rush_linked_${id})
    string(APPEND declarations "const rush_plugin *rush_plugin_open_${id}(const rush_host *);\n")
    string(APPEND rows "{\"${name}\", rush_plugin_open_${id}}, ")
  endforeach()
  file(CONFIGURE OUTPUT ${target}_linked.c @ONLY CONTENT [[
#include "runtime/registry.h"
#pragma GCC visibility push(hidden)
@declarations@
const LinkedPlugin linked_plugins[] = {@rows@{0}};
]])
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${target}_linked.c)
endfunction()
