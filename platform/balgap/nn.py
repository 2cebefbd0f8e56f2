"""Helpers for plugins that use torch."""

from functools import cache

import torch
from torch import Tensor


@cache
def fast_dtype(device: str) -> torch.dtype:
    """bfloat16 where the device has instructions for it, else float32."""
    if device == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has = torch.cpu.get_capabilities()
        native = device == "cpu" and bool(has.get("avx512_bf16") or has.get("amx_bf16"))
    return torch.bfloat16 if native else torch.float32


def mixed_precision(device: torch.device | str) -> torch.autocast:
    """Runs a block in `fast_dtype`. Keep box arithmetic outside it: bfloat16 is off by whole pixels."""
    kind = torch.device(device).type
    enabled = fast_dtype(kind) is torch.bfloat16 and not torch.compiler.is_exporting()
    return torch.autocast(kind, torch.bfloat16, enabled=enabled)


def normalise(images: Tensor) -> Tensor:
    """N x 3 x height x width with values from 0 to 255, in the units that ImageNet weights expect."""
    mean = torch.tensor([123.675, 116.28, 103.53], device=images.device).view(3, 1, 1)
    std = torch.tensor([58.395, 57.12, 57.375], device=images.device).view(3, 1, 1)
    return (images.float() - mean) / std


def reverse_gradient(x: Tensor) -> Tensor:
    """The identity, whose gradient has the opposite sign."""
    return 2 * x.detach() - x
