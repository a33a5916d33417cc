add_compile_definitions(_GNU_SOURCE)
add_subdirectory(backends/cpu/isa)
if(CMAKE_CROSSCOMPILING AND NOT RUSH_DEPENDENCY_SOURCES)
  return()
elseif(NOT TARGET rush_cmocka)
  message(FATAL_ERROR "The C tests need cmocka")
endif()

# Each test_*.c is a program that may use internal headers. It runs in the repository's root.
file(GLOB tests CONFIGURE_DEPENDS */test_*.c backends/*/test_*.c)
if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux OR CMAKE_CROSSCOMPILING)
  list(FILTER tests EXCLUDE REGEX "test_(allocation|cpus|isa)[.]c$") # they replace parts of glibc
endif()
foreach(source ${tests})
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(${name} PRIVATE rush_compiler rush_cmocka)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600) # a lost wake-up would otherwise hang
endforeach()

# Found by its name, as the backends that ship are.
add_library(rushlight-toy MODULE runtime/device_plugin.c)
target_include_directories(rushlight-toy PRIVATE ${PROJECT_SOURCE_DIR}/include)
if(NOT TARGET test_allocation)
  return()
endif()

add_subdirectory(fuzz)
target_link_options(test_allocation PRIVATE LINKER:--wrap=posix_memalign,--wrap=json_loadb)
target_link_options(test_isa PRIVATE LINKER:--wrap=syscall)
target_link_options(test_cpus PRIVATE LINKER:--wrap=fopen,--wrap=sched_getaffinity)

add_executable(rushlight-delegates runtime/delegates.c $<TARGET_OBJECTS:rush_cli>)
target_link_libraries(rushlight-delegates PRIVATE rush_tasks rush_compiler)
target_link_options(rushlight-delegates PRIVATE LINKER:--wrap=registry_open)

# The command as RUSH_LINKED_BACKENDS=ethos-u makes it.
add_executable(rushlight-linked $<TARGET_OBJECTS:rush_cli>)
target_link_libraries(rushlight-linked PRIVATE rush_tasks rush_compiler)
rush_link_backends(rushlight-linked ethos-u)
