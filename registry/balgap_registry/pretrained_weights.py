"""Pretrained weights, pinned by content."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from balgap_registry.errors import BalgapError, create_unknown_name_error

MAX_ETAG_TIMEOUT = 86_400
"""Seconds. Users of a mirror may set one of decades, and httpcore2 cannot connect with one over 24 days."""


@dataclass(frozen=True)
class PinnedWeights:
    """One revision of a model on the Hugging Face Hub."""

    repository: str
    revision: str
    sha256: str
    """The digest of its `model.safetensors`."""


PINNED_WEIGHTS = {
    "dinov2-s": PinnedWeights(
        "timm/vit_small_patch14_dinov2.lvd142m",
        "4610ca143709d58a633b6397a74412c2c3842454",
        "04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081",
    ),
    "dinov2-b": PinnedWeights(
        "timm/vit_base_patch14_dinov2.lvd142m",
        "4685c99dabffe5affac90bd99dbffd25801ae58d",
        "55cbb5d887b336d430e649c277b85a1429e724871f9d02ac16203235886d8c7b",
    ),
    "resnet18": PinnedWeights(
        "timm/resnet18.a1_in1k",
        "491b427b45c94c7fb0e78b5474cc919aff584bbf",
        "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    ),
    "resnet50": PinnedWeights(
        "timm/resnet50.a1_in1k",
        "767268603ca0cb0bfe326fa87277f19c419566ef",
        "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
    ),
    "vgg16": PinnedWeights(
        "timm/vgg16.tv_in1k",
        "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
        "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
    ),
    "sam2.1-tiny": PinnedWeights(
        "facebook/sam2.1-hiera-tiny",
        "de431c4043854a71d8101e17995dfe596bf101a5",
        "48c14467e5cf9e51870511feb72c89688e82dd74523142c0538b663e193ac2a7",
    ),
}


def weights_file(name: str) -> Path:
    """Return the verified safetensors file of pinned weights. A missing or damaged file is downloaded."""
    if name not in PINNED_WEIGHTS:
        raise create_unknown_name_error("weights", name, PINNED_WEIGHTS)
    weights = PINNED_WEIGHTS[name]
    for force_download in (False, True):
        path = _download_weights(weights, force_download=force_download)
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() == weights.sha256:
                return path
    raise BalgapError(
        f"{weights.repository} was downloaded twice, and {path.resolve()} does not have the SHA-256 digest "
        f"{weights.sha256}. Check the connection, and the mirror if HF_ENDPOINT names one."
    )


def _download_weights(weights: PinnedWeights, *, force_download: bool) -> Path:
    from huggingface_hub import constants, hf_hub_download

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_ETAG_TIMEOUT)
    try:
        return Path(
            hf_hub_download(
                weights.repository, "model.safetensors", revision=weights.revision, force_download=force_download
            )
        )
    except Exception as error:
        raise BalgapError(
            f"Cannot download {weights.repository} from huggingface.co ({error}). The first run needs a connection."
        ) from error
