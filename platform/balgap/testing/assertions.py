"""Assertions that the conformance checks of every plugin kind share."""

import copy
import dataclasses
import traceback
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, cast

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

DETERMINISM_RULE = "inputs stay unchanged, and one random seed gives one result"


class ConformanceError(Exception):
    """A violated rule. The message tells the plugin's author what to change."""


def describe_exception(error: Exception) -> str:
    """Return the exception's type and message, with the function and line that raised it."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"It raised {type(error).__name__}: {error} (in {frame.name}, {frame.filename}:{frame.lineno})."


def require(condition: object, message: str) -> None:
    """Raise `ConformanceError(message)` unless `condition` is true."""
    if not condition:
        raise ConformanceError(message)


def require_array(value: object, subject: str, shape: tuple[int, ...], dtype: type) -> None:
    """Require that `value` is a NumPy array of `shape` and `dtype`. `subject` starts the error message."""
    expectation = f"{subject} must be a NumPy array of shape {shape} and dtype {np.dtype(dtype)}"
    if not isinstance(value, np.ndarray):
        raise ConformanceError(f"{expectation}, not {type(value).__name__}.")
    require(value.shape == shape and value.dtype == dtype, f"{expectation}, not {value.shape} {value.dtype}.")


def is_deep_equal(first: object, second: object) -> bool:
    """Compare nested dataclasses, mappings, sequences, tensors and arrays by value."""
    if dataclasses.is_dataclass(first):
        return is_deep_equal(vars(first), vars(second))
    if isinstance(first, Mapping):
        if not isinstance(second, Mapping):
            return False
        return first.keys() == second.keys() and all(is_deep_equal(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple):
        if not isinstance(second, Collection):
            return False
        return len(first) == len(second) and all(map(is_deep_equal, first, second, strict=True))
    if hasattr(first, "equal"):
        return bool(first.equal(second))
    return np.array_equal(cast("ArrayLike", first), cast("ArrayLike", second))


def require_pure[T, *Inputs](subject: str, function: Callable[[*Inputs], T], *inputs: *Inputs) -> T:
    """Call `function` twice, require unchanged inputs and equal results, and return the result.

    `function` must create its own, equally seeded generator or context in each call.
    """
    results = []
    for _ in range(2):
        input_copies = copy.deepcopy(inputs)
        results.append(function(*input_copies))
        require(is_deep_equal(input_copies, inputs), f"{subject} changed its input in place. Work on a copy.")
    require(
        is_deep_equal(results[0], results[1]),
        f"{subject} gave two results for the same random seed. Draw only from the `rng` or `ctx` that it is given.",
    )
    return results[0]
