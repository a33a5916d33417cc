# Leaves the package in the build folder: two modules, of which an engine loads one, and the rest.
include(${PROJECT_SOURCE_DIR}/src/backends/cpu/kernels/sets.cmake)
rush_link_backends(rush_runtime)
foreach(part rush_runtime rush_portable)
  target_compile_options(${part} PRIVATE -Os) # all but the kernels
endforeach()

function(rush_module name)
  rush_kernels(${name}_kernels web)
  target_compile_options(${name}_kernels PRIVATE ${ARGN})
  # The getenv of os/web must come before its callers, or the C library's is linked too.
  add_executable(${name} exports.c $<TARGET_OBJECTS:rush_portable> $<TARGET_OBJECTS:rush_runtime>)
  rush_link_kernels(${name} ${name}_kernels)
  target_link_libraries(${name} PRIVATE rush_runtime)
  set_target_properties(${name} PROPERTIES SUFFIX .wasm)
  # rushlight.mjs makes a memory of these sizes.
  target_link_options(${name} PRIVATE -mexec-model=reactor -rdynamic LINKER:-z,stack-size=2097152
    LINKER:--import-memory,--shared-memory,--initial-memory=4194304,--max-memory=4294901760
    LINKER:--export=__stack_pointer)
endfunction()
rush_module(rushlight)
rush_module(rushlight-relaxed -mrelaxed-simd)

configure_file(package.json ${PROJECT_BINARY_DIR}/package.json @ONLY)
foreach(file README.md rushlight.mjs rushlight.d.mts instance.mjs tensors.mjs worker.mjs)
  configure_file(${file} ${PROJECT_BINARY_DIR}/${file} COPYONLY)
endforeach()
