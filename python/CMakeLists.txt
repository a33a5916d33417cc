set(RUSH_TARGET_PYTHON "" CACHE PATH "In a cross build: an installation of Python for the target")
if(RUSH_TARGET_PYTHON)
  file(GLOB header ${RUSH_TARGET_PYTHON}/include/Python.h ${RUSH_TARGET_PYTHON}/include/*/Python.h)
  cmake_path(GET header PARENT_PATH headers)
  add_library(Python::Module INTERFACE IMPORTED)
  target_include_directories(Python::Module INTERFACE ${headers})
  if(WIN32)
    target_link_libraries(Python::Module INTERFACE ${RUSH_TARGET_PYTHON}/libs/python3.lib)
  elseif(APPLE)
    target_link_options(Python::Module INTERFACE LINKER:-undefined,dynamic_lookup)
  endif()
else()
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
endif()

set(package ${PROJECT_BINARY_DIR}/python/rushlight)
file(GLOB sources CONFIGURE_DEPENDS native/*.c)
add_library(rush_python MODULE ${sources})
target_compile_definitions(rush_python PRIVATE Py_LIMITED_API=0x030B0000 PY_SSIZE_T_CLEAN)
target_link_libraries(rush_python PRIVATE rush_tasks rush_compiler Python::Module)
target_link_options(rush_python PRIVATE ${link_privately})
if(WIN32)
  set(suffix .pyd)
else()
  set(suffix .abi3.so)
endif()
set_target_properties(rush_python PROPERTIES
  PREFIX "" OUTPUT_NAME _native SUFFIX ${suffix} LIBRARY_OUTPUT_DIRECTORY ${package}
  # Plug-ins lie in the build folder, or in a wheel's package.
  INSTALL_RPATH "${origin}$<$<NOT:$<OR:$<BOOL:${SKBUILD}>,$<BOOL:${RUSH_TARGET_PYTHON}>>>:/../..>")
if(SKBUILD)
  set(site_packages lib/python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}/site-packages)
  set_target_properties(rush_cli PROPERTIES
    INSTALL_RPATH "${origin}/../${site_packages}/rushlight")
endif()
install(TARGETS rush_python DESTINATION rushlight COMPONENT python EXCLUDE_FROM_ALL)

# Makes build/python a folder that the package can be imported from.
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/rushlight rushlight/*.py)
file(MAKE_DIRECTORY ${package}/_export)
foreach(module ${modules})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/rushlight/${module} ${package}/${module} SYMBOLIC
    COPY_ON_ERROR)
endforeach()
