find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR})
if(CUDAToolkit_VERSION_MAJOR LESS 13 OR NOT CUDNN_INCLUDE_DIR OR NOT CUDNN_LIBRARY)
  message(STATUS "The cuda backend needs CUDA 13 and cuDNN 9, so it is left out")
  return()
endif()

set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

# All but the two libraries' callers, which the tests' build replaces.
file(GLOB sources CONFIGURE_DEPENDS *.c device/*.c generate/*.c kernels/*.c)
list(FILTER sources EXCLUDE REGEX "device/(blas|dnn)\\.c$")
add_library(rush_cuda_core OBJECT ${sources})
target_include_directories(rush_cuda_core PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_include_directories(rush_cuda_core SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(rush_cuda_core PUBLIC CUDA::nvrtc Threads::Threads m)

file(GLOB device_code kernels/*.cuh)
set_source_files_properties(kernels/sources.c PROPERTIES
  OBJECT_DEPENDS "${device_code}" COMPILE_OPTIONS -Wa,-I${CMAKE_CURRENT_SOURCE_DIR}/kernels)

add_library(rushlight-cuda MODULE device/blas.c device/dnn.c)
target_include_directories(rushlight-cuda SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR})
target_link_libraries(rushlight-cuda PRIVATE
  rush_cuda_core CUDA::cudart_static CUDA::cublasLt ${CUDNN_LIBRARY})
target_link_options(rushlight-cuda PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)
install(TARGETS rushlight-cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT cuda)

if(RUSH_TESTS)
  add_subdirectory(${PROJECT_SOURCE_DIR}/tests/backends/cuda/emulator emulator)
endif()
