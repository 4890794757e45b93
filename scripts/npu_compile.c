// Compiles one OpenVINO graph for an NPU platform, which need not be present.
// Built for Windows and run under Wine by npu_compile.py.

#include <stdio.h>

// From OpenVINO's C API. Its functions return 0 on success.
int ov_core_create(void** core);
int ov_core_compile_model_from_file(void* core, const char* path, const char* device,
                                    size_t property_strings, void** compiled, ...);
const char* ov_get_last_err_msg(void);

int main(int argc, char** argv) {
  if (argc != 3) {
    fputs("usage: npu_compile GRAPH.xml PLATFORM\n", stderr);
    return 2;
  }
  void* core = NULL;
  void* compiled = NULL;
  if (ov_core_create(&core) ||
      ov_core_compile_model_from_file(core, argv[1], "NPU", 4, &compiled, "NPU_PLATFORM", argv[2],
                                      "NPU_COMPILER_TYPE", "PLUGIN")) {
    const char* message = ov_get_last_err_msg();
    fprintf(stderr, "%s\n", message ? message : "OpenVINO gave no reason");
    return 1;
  }
  puts("compiled");
  return 0;
}
