# A project of its own. The kit is a static library, so the plug-in needs no other when it runs.
cmake_minimum_required(VERSION 3.22)
project(waves C)
find_package(rushlight REQUIRED)
add_library(rushlight-waves MODULE waves.c)
target_link_libraries(rushlight-waves PRIVATE rushlight::kit)
