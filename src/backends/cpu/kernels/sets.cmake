# What each instruction set compiles, besides the files in the folder of its name, and how.
# The first set of each vector width has every portable kernel.
set(portable *.c elementwise/*.c float/*.c int8/*.c select/*.c image/*.c complex/*.c reduce/*.c
  doubles/*.c attention/*.c narrow/*.c)

# Each driver of clang spells a processor in its own way, but all pass -Xclang on.
if(CMAKE_C_COMPILER_ID MATCHES Clang)
  set(tune "SHELL:-Xclang -tune-cpu -Xclang ")
else()
  set(tune -mtune=)
endif()

function(arm_options result)
  list(TRANSFORM ARGN PREPEND +)
  if(CMAKE_C_COMPILER_ID MATCHES Clang)
    list(TRANSFORM ARGN PREPEND "SHELL:-Xclang -target-feature -Xclang ")
    set(${result} ${ARGN} PARENT_SCOPE)
  else()
    string(JOIN "" features ${ARGN})
    set(${result} ${scalar_options} -march=armv8.2-a${features} PARENT_SCOPE)
  endif()
endfunction()

set(scalar_files ${portable})
set(scalar_omits attention/words.c)

set(web_files ${portable})
set(web_omits ${scalar_omits} float/strassen.c)

set(avx2_files ${portable})
# The generic tuning splits each unaligned 256-bit access in two.
set(avx2_options -mavx2 -mfma -mf16c -mbmi ${tune}haswell)

set(avxvnni_files dot/*.c narrow/blocks.c narrow/rotated_matmul.c plain_product.c peak.c)
set(avxvnni_vectors KERNELS_AVX2)
set(avxvnni_options ${avx2_options} -mavxvnni)

set(avx512_files ${portable} dot/*.c)
set(avx512_omits narrow/fitting.c copy.c attention/decoding.c float/strassen.c int8/winograd.c)
set(avx512_options -mfma -mf16c -mbmi -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni
  ${tune}icelake-server -mprefer-vector-width=512)

set(amx_files peak.c)
set(amx_vectors KERNELS_AVX512)
set(amx_options ${avx512_options} -mavx512bf16 -mamx-tile -mamx-int8 -mamx-bf16)

set(neon_files dot/*.c peak.c)
set(neon_options ${scalar_options})

set(dotprod_files dot/*.c narrow/blocks.c narrow/rotated_matmul.c plain_product.c peak.c)
arm_options(dotprod_options dotprod)

set(i8mm_files narrow/rotated_matmul.c peak.c)
arm_options(i8mm_options dotprod i8mm)

# An object library of one set's kernels, to which the caller adds options.
function(rush_kernels target set)
  set(files ${${set}_files} ${set}/*.c)
  set(omitted ${${set}_omits})
  string(REPLACE web scalar isa ${set})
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
  file(CONFIGURE OUTPUT ${target}_tables.c CONTENT "${code}")
  list(TRANSFORM ARGN REPLACE "(.+)" "$<TARGET_OBJECTS:\\1>" OUTPUT_VARIABLE objects)
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${target}_tables.c ${objects})
endfunction()
