"""A paster that shows the output of the diversifiers: scene `index` is one variant of seed image `index`."""

import numpy as np

from balgap import Labels, PluginSpec, Scene, hookimpl, resize


class VariantPaster:
    def __init__(self, options):
        pass

    def scene(self, index, pools, ctx):
        cutout = pools.variant(index % len(pools.seeds), ctx.rng(index))
        labels = Labels(np.float32([[0, 0, *pools.size]]), np.int64([cutout.label]))
        return Scene(resize(cutout.image, *pools.size), labels)


@hookimpl
def balgap_pasters():
    return [PluginSpec("paste", "variants", "One variant fills each scene", f"{__name__}:VariantPaster")]
