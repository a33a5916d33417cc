# Without libFuzzer, a test replays each target's findings, and mutates them and some whole files.
set(npy_files ${PROJECT_SOURCE_DIR}/examples/digits/digits.npy
  ${PROJECT_SOURCE_DIR}/tests/compat/0.1.0/int8.npz)
file(GLOB pt2_files ${PROJECT_SOURCE_DIR}/examples/digits/digits.pt2 models/*.pt2)
file(GLOB rush_files ${PROJECT_SOURCE_DIR}/tests/compat/*/*.rush)
list(FILTER rush_files EXCLUDE REGEX "/(ethos-u|qnn)[.]rush$") # each load would start a vendor's tools
file(GLOB tokenizer_files models/*.json)
set(tokenizer_rounds 600)
set(npy_rounds 1000)
set(pt2_rounds 45)
set(rush_rounds 60)

add_library(fuzz_common OBJECT fuzz.c places.c)
target_link_libraries(fuzz_common PUBLIC rush_tasks rush_compiler)
if(RUSH_FUZZ)
  target_link_options(fuzz_common INTERFACE -fsanitize=fuzzer)
else()
  target_sources(fuzz_common PRIVATE main.c)
endif()

foreach(name npy pt2 rush tokenizer)
  add_executable(fuzz_${name} ${name}.c)
  target_link_libraries(fuzz_${name} PRIVATE fuzz_common)
  if(RUSH_SANITIZE AND NOT RUSH_FUZZ)
    file(GLOB findings CONFIGURE_DEPENDS findings/${name}/*)
    add_test(NAME fuzz_${name} COMMAND fuzz_${name} ${${name}_rounds} ${findings} ${${name}_files})
  endif()
endforeach()
