"""What the platform hands every plugin, and the state that it can save for one."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Protocol, Self

if TYPE_CHECKING:
    from numpy.random import Generator
    from torch import nn

    from balgap.structures import Image


class Stateful(Protocol):
    """Has torch's state interface. Saved state is tensors by name; `Context.steps` also takes an optimizer's."""

    def state_dict(self) -> Mapping[str, Any]: ...
    def load_state_dict(self, state: Any, /) -> object: ...


class TorchModule(Stateful, Protocol):
    """The part of `torch.nn.Module` that the platform calls."""

    def to(self, device: str, /) -> Self: ...
    def train(self, mode: bool = True) -> Self: ...
    def eval(self) -> Self: ...
    def parameters(self) -> Iterator[nn.Parameter]: ...


class Context(Protocol):
    """A running stage's source of randomness, and its channel for progress, metrics, notes and visualizations."""

    @property
    def device(self) -> str:
        """The torch device type: `cpu`, `cuda` or `mps`."""

    def rng(self, *item: int | str) -> Generator:
        """Return a generator that depends only on the run's random seed, the stage's role and `item`."""

    def steps(self, n: int, **state: Stateful) -> Iterator[int]:
        """Yield 0 to `n` - 1, report progress and reseed torch. `state` is checkpointed, so a killed loop resumes."""

    def record(self, step: int, **values: float) -> None:
        """Log scalar metrics at `step`. A value that is not finite stops the run."""

    def note(self, text: str) -> None:
        """Show `text` to the user, in this run and in every run that takes the stage from the cache."""

    def picture(self, name: str, image: Image) -> None:
        """Save `image` with the run as `pictures/<name>.jpg`."""
