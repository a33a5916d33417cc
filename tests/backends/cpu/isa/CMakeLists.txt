if(NOT CMAKE_CROSSCOMPILING AND NOT avx2 IN_LIST RUSH_ISAS)
  return() # the wider sets are emulated on AVX2
endif()

# The runner that tests/harness/emulated.py talks to. A cross build gives the one for QEMU or Wine.
add_executable(isa_runner EXCLUDE_FROM_ALL runner.c)
if(CMAKE_CROSSCOMPILING)
  target_link_libraries(isa_runner PRIVATE rush_runtime)
  return()
endif()

# On x86 it has the shipped runtime, and the wider sets' kernels compiled again over emulation.h,
# with their assertions.
include(${PROJECT_SOURCE_DIR}/src/backends/cpu/kernels/sets.cmake)
foreach(isa avxvnni avx512 amx)
  rush_kernels(emulated_${isa} ${isa})
  set_target_properties(emulated_${isa} PROPERTIES EXCLUDE_FROM_ALL ON EXPORT_COMPILE_COMMANDS OFF)
  target_compile_options(emulated_${isa} PRIVATE ${avx2_options} -Og -UNDEBUG -Wno-psabi
    -Wno-maybe-uninitialized -include ${CMAKE_CURRENT_SOURCE_DIR}/emulation.h)
endforeach()
rush_link_kernels(isa_runner
  rush_kernels_scalar rush_kernels_avx2 emulated_avxvnni emulated_avx512 emulated_amx)
target_sources(isa_runner PRIVATE amx_model.c any_isa.c)
target_include_directories(isa_runner PRIVATE
  ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(isa_runner PRIVATE $<TARGET_FILE:rush_runtime> ${system_libraries})
add_dependencies(isa_runner rush_runtime)
