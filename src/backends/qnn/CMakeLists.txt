# Only headers and the schema are needed to build. The libraries are found when the plug-in is used.
set(fetched ${CMAKE_CURRENT_BINARY_DIR}/onnxruntime)
macro(find_onnxruntime_header)
  find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_ep_c_api.h HINTS ${fetched}/include
    PATH_SUFFIXES onnxruntime onnxruntime/core/session NO_CMAKE_FIND_ROOT_PATH)
endmacro()

find_file(ONNX_SCHEMA onnx.proto PATHS /usr/include PATH_SUFFIXES onnx NO_CMAKE_FIND_ROOT_PATH)
find_program(PROTOC_C protoc-c)
find_onnxruntime_header()
if(NOT ONNXRUNTIME_INCLUDE_DIR AND Python_EXECUTABLE)
  execute_process(COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/fetch_header.py ${fetched})
  find_onnxruntime_header()
endif()
if(NOT (ONNX_SCHEMA AND PROTOC_C AND TARGET rush_protobuf AND ONNXRUNTIME_INCLUDE_DIR))
  message(STATUS "The qnn backend is left out: docs/qnn.md lists what it needs to build")
  return()
endif()

cmake_path(GET ONNX_SCHEMA PARENT_PATH schemas)
add_custom_command(OUTPUT onnx.pb-c.c onnx.pb-c.h DEPENDS ${ONNX_SCHEMA}
  COMMAND ${PROTOC_C} --c_out=. -I${schemas} onnx.proto)
add_library(rush_onnx_schema STATIC onnx.pb-c.c)
target_include_directories(rush_onnx_schema SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(rush_onnx_schema PUBLIC rush_protobuf)
set_target_properties(rush_onnx_schema PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

rush_plugin(qnn command rush_onnx_schema)
target_include_directories(rush_qnn SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
