"""The baseline that trains on the seed images themselves."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from balgap import Context, Options, Pools, Scene


@dataclass
class SeedImagePaster:
    options: Options

    def scene(self, index: int, pools: Pools, ctx: Context) -> Scene:
        """Return a random seed image with its box, at the scene size."""
        rng = ctx.rng(index)
        return pools.photo(pools.pick(rng), rng)
