"""Which instruction set the kernels use."""


def simd_level() -> str:
    return "baseline"
