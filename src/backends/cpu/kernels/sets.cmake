# What each instruction set compiles, besides the files in the folder of its name, and how.
set(scalar_files *.c)

set(avx2_files *.c)
# The generic tuning splits each unaligned 256-bit access in two.
set(avx2_options -mavx2 -mfma -mf16c -mbmi -mtune=haswell)

set(avxvnni_files dot/*.c blocks.c peak.c)
set(avxvnni_vectors KERNELS_AVX2)
set(avxvnni_options ${avx2_options} -mavxvnni)

set(avx512_files dot/*.c blocks.c attention.c depthwise.c elementwise.c gemm.c int8.c
  peak.c rows.c sparse.c winograd.c)
set(avx512_options -mfma -mf16c -mbmi -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni
  -mtune=icelake-server -mprefer-vector-width=512)

set(amx_files peak.c)
set(amx_vectors KERNELS_AVX512)
set(amx_options ${avx512_options} -mavx512bf16 -mamx-tile -mamx-int8 -mamx-bf16)

set(neon_files dot/*.c peak.c)
set(neon_options ${scalar_options})

set(dotprod_files dot/*.c blocks.c peak.c)
set(dotprod_options ${scalar_options} -march=armv8.2-a+dotprod)

set(i8mm_files peak.c)
set(i8mm_options ${scalar_options} -march=armv8.2-a+dotprod+i8mm)

# An object library of one set's kernels, to which the caller adds options.
function(rush_kernels target isa)
  set(patterns ${${isa}_files} ${isa}/*.c)
  list(TRANSFORM patterns PREPEND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/)
  file(GLOB files CONFIGURE_DEPENDS ${patterns})
  string(TOUPPER KERNELS_${isa} macro)
  add_library(${target} OBJECT ${files})
  target_include_directories(${target} PRIVATE
    ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(${target} PRIVATE KERNELS=${isa} ${macro} ${${isa}_vectors})
endfunction()
