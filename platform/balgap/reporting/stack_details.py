"""Describes what distinguishes each stack in a table from the others."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from balgap.config.request import AXES
from balgap.tracking.schema import DATA_PARAM_PREFIX

_ALWAYS_LISTED_KEYS = ("preset", "device")


def describe_stack_details(params_per_stack: Sequence[Mapping[str, str]]) -> list[str]:
    """Return, for each stack, the `key=value` pairs that vary between the stacks, other than the plugin names.

    Options are compared within one preset. A value that more than half of the stacks have is left out, unless it is
    the preset or the device.
    """
    values_by_group: defaultdict[tuple[str | None, str], list[str]] = defaultdict(list)
    for params in params_per_stack:
        for key, value in params.items():
            if key not in (*AXES, "seed", "task"):
                values_by_group[_get_comparison_preset(params, key), key].append(value)

    def is_listed(params: Mapping[str, str], key: str) -> bool:
        values = values_by_group[_get_comparison_preset(params, key), key]
        if len(set(values)) < 2:
            return False
        is_usual = 2 * values.count(params[key]) > len(values)
        return key in _ALWAYS_LISTED_KEYS or not is_usual

    return [
        " ".join(f"{key}={value}" for key, value in sorted(params.items()) if is_listed(params, key))
        for params in params_per_stack
    ]


def describe_revisions(params_per_stack: Sequence[Mapping[str, str]]) -> list[str]:
    """Return `revision=N` for the Nth of several stacks with equal parameters, which differ in code or libraries."""
    keys = [frozenset(item for item in params.items() if item[0] != "seed") for params in params_per_stack]
    return [f"revision={keys[: index + 1].count(key)}" if keys.count(key) > 1 else "" for index, key in enumerate(keys)]


def _get_comparison_preset(params: Mapping[str, str], key: str) -> str | None:
    """Return the preset within which parameter `key` is compared, or None if it is compared across all stacks."""
    return None if key in _ALWAYS_LISTED_KEYS or key.startswith(DATA_PARAM_PREFIX) else params["preset"]
