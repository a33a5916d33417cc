find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

set(package ${PROJECT_BINARY_DIR}/python/rushlight)
file(GLOB sources CONFIGURE_DEPENDS native/*.c)
add_library(rush_python MODULE ${sources})
target_compile_definitions(rush_python PRIVATE Py_LIMITED_API=0x030B0000 PY_SSIZE_T_CLEAN)
target_link_libraries(rush_python PRIVATE rush_compiler Python::Module)
target_link_options(rush_python PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(rush_python PROPERTIES
  PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${package}
  # Plug-ins lie in the build folder, or in a wheel's package.
  INSTALL_RPATH "$ORIGIN$<$<NOT:$<BOOL:${SKBUILD}>>:/../..>")
if(SKBUILD)
  # auditwheel moves the command from bin/ to a folder beside the package.
  set(site_packages lib/python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}/site-packages)
  set_target_properties(rush_cli PROPERTIES
    INSTALL_RPATH "$ORIGIN/../${site_packages}/rushlight;$ORIGIN/../rushlight")
endif()
install(TARGETS rush_python DESTINATION rushlight COMPONENT python EXCLUDE_FROM_ALL)

# Makes build/python a folder that the package can be imported from.
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/rushlight rushlight/*.py)
file(MAKE_DIRECTORY ${package})
foreach(module ${modules})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/rushlight/${module} ${package}/${module} SYMBOLIC)
endforeach()
