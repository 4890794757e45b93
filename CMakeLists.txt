cmake_minimum_required(VERSION 3.20)
project(edgebayes LANGUAGES CXX)

option(EDGEBAYES_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

add_compile_options(-Wall -Wextra -Wshadow $<$<BOOL:${EDGEBAYES_WERROR}>:-Werror>)
include_directories(csrc)

# The kernels know nothing of Python, so they also build, and cross-compile, without it.
if(SKBUILD)
  set(PYBIND11_FINDPYTHON ON)
  find_package(pybind11 CONFIG REQUIRED)
endif()

add_subdirectory(csrc/simd)
add_subdirectory(csrc/head)
add_subdirectory(csrc/sequence)
if(NOT SKBUILD)
  add_subdirectory(tests/native)
endif()
