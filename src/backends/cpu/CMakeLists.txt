file(GLOB sources CONFIGURE_DEPENDS *.c plan/*.c lower/*.c lower/*/*.c fuse/*.c)
target_sources(rush_runtime PRIVATE ${sources})

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(isas avx2 avxvnni avx512 amx)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64|ARM64")
  set(isas neon dotprod i8mm)
  # Scheduling before registers are allocated hoists so many loads that the sums are spilled.
  set(scalar_options $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>)
endif()
set(RUSH_ISAS "${isas}" CACHE STRING "The instruction sets to compile kernels for, besides scalar")

if(WEB)
  return() # bindings/js adds the kernels, in two forms
endif()
include(kernels/sets.cmake)
foreach(isa scalar ${RUSH_ISAS})
  rush_kernels(rush_kernels_${isa} ${isa})
  target_compile_options(rush_kernels_${isa} PRIVATE ${${isa}_options})
  list(APPEND kernels rush_kernels_${isa})
endforeach()
rush_link_kernels(rush_runtime ${kernels})
