# Each file in c/ is a program that needs the libraries alone.
file(GLOB programs CONFIGURE_DEPENDS c/*.c)
foreach(source ${programs})
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE rushlight $<$<STREQUAL:${name},chat>:rushlight-tasks>)
endforeach()

# Each file in plugins/ is a plug-in, which needs the public headers alone.
file(GLOB plugins CONFIGURE_DEPENDS plugins/*.c)
foreach(source ${plugins})
  cmake_path(GET source STEM name)
  add_library(${name} MODULE ${source})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${name} PRIVATE $<$<BOOL:${UNIX}>:m>)
endforeach()
