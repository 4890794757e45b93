find_package(Threads REQUIRED)

add_library(edgebayes_head STATIC
  budget.cpp draws.cpp engine.cpp packing.cpp parallel.cpp plan.cpp pruned.cpp uncertainty.cpp)
target_link_libraries(edgebayes_head PUBLIC Threads::Threads)
edgebayes_add_kernels(edgebayes_head kernels/table.cpp)

if(SKBUILD)
  pybind11_add_module(head_bindings NO_EXTRAS bindings.cpp)
  target_link_libraries(head_bindings PRIVATE edgebayes_head)
  set_target_properties(head_bindings PROPERTIES OUTPUT_NAME _kernels)
  install(TARGETS head_bindings DESTINATION edgebayes/head)
endif()
