# A project of its own: it needs Rushlight's headers, and links to nothing of Rushlight's.
cmake_minimum_required(VERSION 3.22)
project(waves C)
find_path(RUSHLIGHT_INCLUDE rushlight_backend.h REQUIRED)
add_library(rushlight-waves MODULE waves.c)
target_include_directories(rushlight-waves PRIVATE ${RUSHLIGHT_INCLUDE})
target_link_libraries(rushlight-waves PRIVATE m)
