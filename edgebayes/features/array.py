"""From a plain array to features."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgebayes.bundle import ArrayInput, Floats, Graph
from edgebayes.compute import CompiledGraph
from edgebayes.errors import InputError
from edgebayes.media.arrays import as_array


class ArrayEncoder:
    """Checks examples of one shape and runs the backbone on them, if there is one."""

    def __init__(
        self, name: str, spec: ArrayInput, backbone: Graph | None, device: str, threads: int | None
    ) -> None:
        self._name = name
        self._shape = spec.shape
        self._dtype = np.dtype(spec.dtype)
        self._backbone = backbone and CompiledGraph(backbone, device, threads)

    def encode(self, example: ArrayLike) -> Floats:
        """Features (F,) of one example with no batch axis."""
        array = self._convert(example, batched=False)
        return self._backbone(array[None]).ravel() if self._backbone else array.ravel()

    def encode_batch(self, examples: ArrayLike) -> Floats:
        """Features (N, F) of N examples."""
        array = self._convert(examples, batched=True)
        if self._backbone:
            return np.stack([self._backbone(example[None]).ravel() for example in array])
        return array.reshape(len(array), -1)

    def _convert(self, value: ArrayLike, *, batched: bool) -> NDArray[Any]:
        array = value if type(value) is np.ndarray else as_array(self._name, value)
        if array.shape[batched:] != self._shape:
            raise InputError(self._describe_mismatch(array.shape, batched))
        if array.dtype is not self._dtype:
            # Bytes are nearly always pixels that were not scaled as they were in training.
            accepted = "fi" if self._dtype.kind == "f" else "iu"
            if array.dtype.kind not in accepted:
                raise InputError(
                    f"Expected {self._name} of dtype {self._dtype}, got {array.dtype}. "
                    "Convert and scale it as in training."
                )
            with np.errstate(over="ignore"):
                array = array.astype(self._dtype)
        # The head finds NaN by itself, but a backbone's ReLU or pooling could hide one from it.
        if self._backbone and not np.isfinite(array).all():
            raise InputError(f"The array given as {self._name} holds NaN or infinity.")
        return array

    def _describe_mismatch(self, shape: tuple[int, ...], batched: bool) -> str:
        wanted = f"(examples, {str(self._shape)[1:-1].rstrip(',')})" if batched else self._shape
        hint = " Use predict_batch for a batch." if shape[1:] == self._shape else ""
        return f"Expected {self._name} of shape {wanted}, got {shape}.{hint}"
