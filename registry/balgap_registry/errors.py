"""The one exception for expected failures."""

from collections.abc import Iterable
from difflib import get_close_matches


class BalgapError(Exception):
    """An expected failure. Its message gives the cause and the remedy."""


class UnknownNameError(BalgapError):
    """A name that matches no plugin, option, preset or class."""


def create_unknown_name_error(category: str, name: str, known: Iterable[str]) -> UnknownNameError:
    """Return the error for a failed lookup of `name`, which suggests the closest of the `known` names."""
    names = sorted(set(known))
    closest_names = get_close_matches(name, names, n=3, cutoff=0.5)
    hint = f" Did you mean {' or '.join(closest_names)}?" if closest_names else ""
    return UnknownNameError(f"Unknown {category} {name!r}.{hint} Known: {', '.join(names) or 'none'}.")
