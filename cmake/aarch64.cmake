# Cross-builds for 64-bit Arm Linux with Debian's or Ubuntu's compiler: cmake --toolchain THIS_FILE
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
