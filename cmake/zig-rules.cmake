set(CMAKE_C_ARCHIVE_CREATE "<CMAKE_AR> ar qcs <TARGET> <OBJECTS>")
set(CMAKE_C_ARCHIVE_APPEND "<CMAKE_AR> ar qs <TARGET> <OBJECTS>")
set(CMAKE_C_ARCHIVE_FINISH "")
set(CMAKE_SHARED_MODULE_CREATE_C_FLAGS -shared) # it makes no bundles for macOS
if(APPLE) # which CMake sets only on a Mac
  set(CMAKE_SHARED_LIBRARY_RUNTIME_C_FLAG -Wl,-rpath,)
  set(CMAKE_EXECUTABLE_RUNTIME_C_FLAG -Wl,-rpath,)
  set(CMAKE_SHARED_MODULE_RUNTIME_C_FLAG -Wl,-rpath,)
endif()
