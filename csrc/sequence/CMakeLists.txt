add_library(edgebayes_sequence STATIC front_end.cpp shape.cpp)
# Without these, a sum, a square root or a choice keeps a loop from being vectorised.
add_compile_options(-fopenmp-simd)
target_compile_options(edgebayes_sequence PRIVATE -fno-math-errno -fno-trapping-math)
edgebayes_add_kernels(edgebayes_sequence kernels.cpp)

if(SKBUILD)
  pybind11_add_module(sequence_kernels NO_EXTRAS bindings.cpp)
  target_link_libraries(sequence_kernels PRIVATE edgebayes_sequence)
  set_target_properties(sequence_kernels PROPERTIES OUTPUT_NAME _kernels)
  install(TARGETS sequence_kernels DESTINATION edgebayes/sequence)
endif()
