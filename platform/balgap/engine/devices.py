"""Selects the torch device."""

from balgap_registry.errors import BalgapError


def select_device(requested_device: str | None) -> str:
    """Return `requested_device` if it is available. For None or "auto", return the first of CUDA, MPS and CPU."""
    import torch

    availability = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    available_devices = [device for device, is_available in availability.items() if is_available]
    if requested_device is None or requested_device == "auto":
        return available_devices[0]
    if requested_device not in available_devices:
        raise BalgapError(
            f"--device {requested_device} is not available here. Available: {', '.join(available_devices)}."
        )
    return requested_device


def get_device_signature(device: str) -> str:
    """Return the device signature, such as "cuda bfloat16". Both the device and its precision affect results."""
    from balgap.nn import fast_dtype

    return f"{device} {str(fast_dtype(device)).removeprefix('torch.')}"
