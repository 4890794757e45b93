import pytest

from edgebayes.head import SIMD_LEVELS, capped_simd, simd_level


@pytest.fixture(params=SIMD_LEVELS)
def level(request):
    """Runs the test at each SIMD level that this processor has."""
    with capped_simd(request.param):
        if simd_level() != request.param:
            pytest.skip(f"this processor has no {request.param}")
        yield request.param
