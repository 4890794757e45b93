"""Which instruction set the kernels use."""

from collections.abc import Iterator
from contextlib import contextmanager

from edgebayes.head import _kernels

SIMD_LEVELS = ("baseline", "avx2", "avx512")


def simd_level() -> str:
    """The best level that the processor has, unless the variable EDGEBAYES_SIMD caps it."""
    return _kernels.simd_level()


@contextmanager
def capped_simd(level: str) -> Iterator[None]:
    """Cap the level for the whole process. An engine keeps the level that it was built at."""
    previous = simd_level()
    _kernels.cap_simd(level)
    try:
        yield
    finally:
        _kernels.cap_simd(previous)
