# What `make install` and the .deb have, besides the binaries and headers.
include(CMakePackageConfigHelpers)
set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/rushlight)
install(EXPORT rushlight NAMESPACE rushlight:: FILE rushlight-config.cmake
  DESTINATION ${cmake_folder} COMPONENT libraries)
write_basic_package_version_file(rushlight-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/rushlight-config-version.cmake
  DESTINATION ${cmake_folder} COMPONENT libraries)

file(RELATIVE_PATH headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(library rushlight rushlight-compiler rushlight-tasks)
  if(library STREQUAL rushlight-tasks)
    set(requires rushlight)
  endif()
  configure_file(library.pc.in ${library}.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${library}.pc
    DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT libraries)
endforeach()

install(FILES rushlight.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 COMPONENT manual)
install(FILES completion.bash RENAME rushlight
  DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions COMPONENT manual)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs/ TYPE DOC COMPONENT manual)

# One package. It leaves out the cuda backend, whose libraries Debian does not have.
set(CPACK_GENERATOR DEB)
set(CPACK_COMPONENTS_ALL libraries command manual)
set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# These are loaded when a picture or a sound is first read.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libturbojpeg0, libpng16-16, libsndfile1, libsoxr0")
set(CPACK_PACKAGE_CONTACT "The Rushlight project")
set(CPACK_PACKAGE_DESCRIPTION "The command, its backends, and the C libraries with their headers.")
set(CPACK_STRIP_FILES ON)
include(CPack)
