add_library(edgebayes_simd STATIC level.cpp)

set(levels baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND levels avx2 avx512)
endif()
set(EDGEBAYES_SIMD_LEVELS ${levels} PARENT_SCOPE)

# Compiles the sources once per instruction set and adds the objects to the target. Each copy sees
# EDGEBAYES_LEVEL as the name of the namespace that it must put all its code in. The linker keeps
# one copy of any inline function outside that namespace, perhaps the AVX one, so these sources
# use no templates or inline functions of the standard library.
function(edgebayes_add_kernels target)
  set(avx2_flags -mavx2 -mfma -mbmi -mbmi2)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
  foreach(level IN LISTS EDGEBAYES_SIMD_LEVELS)
    add_library(${target}_${level} OBJECT ${ARGN})
    target_compile_definitions(${target}_${level} PRIVATE EDGEBAYES_LEVEL=${level})
    # A short loop's speed moves by a quarter with its place in a cache line. Aligned functions
    # keep that place from depending on the code before them.
    target_compile_options(${target}_${level} PRIVATE ${${level}_flags} -ffp-contract=fast
                           -fno-math-errno -falign-functions=64 -falign-loops=32)
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:${target}_${level}>)
  endforeach()
  target_link_libraries(${target} PUBLIC edgebayes_simd)
endfunction()
