add_executable(native_tests main.cpp head.cpp head_reference.cpp sequence.cpp sequence_reference.cpp)
target_link_libraries(native_tests PRIVATE edgebayes_head edgebayes_sequence)
