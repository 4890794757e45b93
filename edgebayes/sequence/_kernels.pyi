from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_Floats = NDArray[np.float32]
_Doubles = NDArray[np.float64]
_Indices = NDArray[np.int64]

class Shape:
    message_rows: int
    moment_rows: int
    def __init__(
        self, lags: int, states: int, mixtures: int, features: int, full_covariance: bool
    ) -> None: ...

def simd_level() -> str: ...
def cap_simd_level(name: str) -> None: ...
def derive(
    kept: ArrayLike,
    centre: _Doubles,
    scale: _Doubles,
    spans: ArrayLike,
    motion_scale: _Floats,
    frames: _Doubles,
    offsets: _Indices,
    memory: _Doubles,
) -> tuple[_Floats, _Indices]: ...
def score(
    shape: Shape,
    models: int,
    gaussians: _Floats,
    chains: _Floats,
    frames: _Floats,
    offsets: _Indices,
) -> _Doubles: ...
def advance(
    shape: Shape,
    models: int,
    gaussians: _Floats,
    chains: _Floats,
    frames: _Floats,
    age: int,
    message: _Floats,
    log_likelihoods: _Doubles,
) -> None: ...
def forward_backward(
    shape: Shape,
    gaussians: _Doubles,
    chain: _Doubles,
    frames: NDArray[Any],
    offsets: _Indices,
    chain_counts: _Doubles,
    moments: _Doubles,
    state_posteriors: _Doubles | None = None,
    lag_posteriors: _Doubles | None = None,
) -> float: ...
