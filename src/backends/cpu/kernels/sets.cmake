# What each instruction set compiles, besides the files in the folder of its name, and how.
# The first set of each vector width has every portable kernel.
set(portable *.c elementwise/*.c float/*.c int8/*.c select/*.c image/*.c complex/*.c reduce/*.c
  doubles/*.c attention/*.c narrow/*.c)

set(scalar_files ${portable})
set(scalar_omits attention/words.c)

set(avx2_files ${portable})
# The generic tuning splits each unaligned 256-bit access in two.
set(avx2_options -mavx2 -mfma -mf16c -mbmi -mtune=haswell)

set(avxvnni_files dot/*.c narrow/blocks.c narrow/rotated.c plain_product.c peak.c)
set(avxvnni_vectors KERNELS_AVX2)
set(avxvnni_options ${avx2_options} -mavxvnni)

set(avx512_files ${portable} dot/*.c)
set(avx512_omits narrow/fitting.c copy.c attention/decoding.c float/strassen.c int8/winograd.c)
set(avx512_options -mfma -mf16c -mbmi -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni
  -mtune=icelake-server -mprefer-vector-width=512)

set(amx_files peak.c)
set(amx_vectors KERNELS_AVX512)
set(amx_options ${avx512_options} -mavx512bf16 -mamx-tile -mamx-int8 -mamx-bf16)

set(neon_files dot/*.c peak.c)
set(neon_options ${scalar_options})

set(dotprod_files dot/*.c narrow/blocks.c narrow/rotated.c plain_product.c peak.c)
set(dotprod_options ${scalar_options} -march=armv8.2-a+dotprod)

set(i8mm_files peak.c)
set(i8mm_options ${scalar_options} -march=armv8.2-a+dotprod+i8mm)

# An object library of one set's kernels, to which the caller adds options.
function(rush_kernels target isa)
  set(files ${${isa}_files} ${isa}/*.c)
  set(omitted ${${isa}_omits})
  list(TRANSFORM files PREPEND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/)
  list(TRANSFORM omitted PREPEND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/)
  file(GLOB files CONFIGURE_DEPENDS ${files})
  list(REMOVE_ITEM files ${omitted})
  string(TOUPPER ${isa} upper)
  add_library(${target} OBJECT ${files})
  set_target_properties(${target} PROPERTIES RUSH_ISA ${isa})
  target_include_directories(${target} PRIVATE
    ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(${target} PRIVATE KERNELS=${isa} KERNELS_${upper} ${${isa}_vectors})
endfunction()

# Puts some such libraries in a target, with the arrays that ISA_SELECT reads: see dispatch.h.
function(rush_link_kernels target)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/*.c)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  set(code "#include \"backends/cpu/kernels/dispatch.h\"\n")
  set(names)
  foreach(file ${files})
    file(READ ${file} text)
    if(NOT text MATCHES "\nconst ([A-Za-z0-9]+) ISA_NAME\\(([a-z0-9_]+)\\)")
      continue()
    endif()
    set(name ${CMAKE_MATCH_2})
    list(APPEND names ${name})
    foreach(library ${ARGN})
      get_target_property(sources ${library} SOURCES)
      get_target_property(isa ${library} RUSH_ISA)
      string(TOUPPER ${isa} upper)
      if(file IN_LIST sources)
        string(APPEND code "extern const struct ${CMAKE_MATCH_1} ${name}_${isa};\n")
        string(APPEND ${name}_entries "[ISA_${upper}] = &${name}_${isa}, ")
      endif()
    endforeach()
  endforeach()
  list(REMOVE_DUPLICATES names)
  foreach(name ${names})
    if(NOT ${name}_entries)
      set(${name}_entries NULL)
    endif()
    string(APPEND code "const void *const ${name}_tables[ISA_COUNT] = {${${name}_entries}};\n")
  endforeach()
  file(CONFIGURE OUTPUT kernel_tables.c CONTENT "${code}")
  list(TRANSFORM ARGN REPLACE "(.+)" "$<TARGET_OBJECTS:\\1>" OUTPUT_VARIABLE objects)
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/kernel_tables.c ${objects})
endfunction()
