# The cuda backend with the host for its device, in a folder of its own under the same name.
add_library(rush_cuda_emulator MODULE compiler.c memory.c runtime.c threads.c)
target_compile_definitions(rush_cuda_emulator PRIVATE _GNU_SOURCE)
target_link_libraries(rush_cuda_emulator PRIVATE rush_cuda_core ${CMAKE_DL_LIBS})
target_link_options(rush_cuda_emulator PRIVATE LINKER:--no-undefined LINKER:--wrap=compile_kernel)
target_compile_definitions(rush_cuda_emulator PRIVATE EMULATOR_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
set_target_properties(rush_cuda_emulator PROPERTIES
  OUTPUT_NAME rushlight-cuda LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulator)
