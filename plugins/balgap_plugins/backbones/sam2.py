"""SAM 2.1 tiny (Ravi et al.), which predicts masks for point and box prompts."""

from dataclasses import dataclass

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional
from transformers import Sam2Config, Sam2Model

from balgap import Image, Mask, resize, weights_file
from balgap.nn import mixed_precision, normalise

PROMPT_BATCH_SIZE = 8


@dataclass(frozen=True)
class MaskProposals:
    """N masks that SAM predicted in one image."""

    logits: Tensor
    """N x S x S over the whole image, positive on the object. S is a quarter of SAM's input size."""
    predicted_iou: Tensor
    """SAM's estimate of each mask's IoU with its object."""

    def __getitem__(self, indices: Tensor) -> MaskProposals:
        return MaskProposals(self.logits[indices], self.predicted_iou[indices])

    def __or__(self, other: MaskProposals) -> MaskProposals:
        logits = torch.cat([self.logits, other.logits])
        return MaskProposals(logits, torch.cat([self.predicted_iou, other.predicted_iou]))

    @property
    def stability(self) -> Tensor:
        """The IoU of each mask thresholded at logits of 1 and -1."""
        return (self.logits > 1).sum(dim=(1, 2)) / (self.logits > -1).sum(dim=(1, 2)).clamp(min=1)

    def upsample_mask(self, index: int, image: Image) -> Mask:
        """Return the binary mask `index` at the size of `image`."""
        logits = functional.interpolate(self.logits[None, None, index], image.shape[:2], mode="bilinear")
        return logits[0, 0].numpy() > 0


class Sam2Segmenter(nn.Module):
    """The frozen network, for square inputs of `input_size` pixels. It was trained at 1024."""

    def __init__(self, input_size: int) -> None:
        super().__init__()
        vision_config = {"backbone_feature_sizes": [[input_size // stride] * 2 for stride in (4, 8, 16)]}
        config = Sam2Config(vision_config=vision_config, prompt_encoder_config={"image_size": input_size})
        self.input_size = input_size
        self.network = Sam2Model(config).requires_grad_(False).eval()

    def initialise(self) -> None:
        """Load the pretrained weights, without the layers for video that their file also holds."""
        weights = load_file(weights_file("sam2.1-tiny"))
        self.network.load_state_dict({name: weights[name] for name in self.network.state_dict()})

    def embed_image(self, image: Image) -> list[Tensor]:
        """Return the feature maps of an RGB image, which serve any number of prompts."""
        resized = resize(image, self.input_size, self.input_size)
        pixels = torch.from_numpy(resized).to(self.network.device).permute(2, 0, 1)[None]
        with mixed_precision(pixels.device):
            return self.network.get_image_embeddings(normalise(pixels))

    def segment_points(self, feature_maps: list[Tensor], points: Tensor) -> MaskProposals:
        """Predict three masks for each of N x 2 `points`, given as fractions of the image's width and height."""
        batches = [
            self._decode_masks(
                feature_maps,
                input_points=self.input_size * batch[None, :, None],
                input_labels=torch.ones(1, len(batch), 1).int(),
            )
            for batch in points.split(PROMPT_BATCH_SIZE)
        ]
        logits = torch.cat([batch.logits for batch in batches])
        return MaskProposals(logits, torch.cat([batch.predicted_iou for batch in batches]))

    def segment_boxes(self, feature_maps: list[Tensor], boxes: Tensor) -> MaskProposals:
        """Predict three masks for each of N x 4 xyxy `boxes`, given as fractions of the image's width and height."""
        return self._decode_masks(feature_maps, input_boxes=self.input_size * boxes[None])

    def _decode_masks(self, feature_maps: list[Tensor], **prompts: Tensor) -> MaskProposals:
        """Run the prompt encoder and the mask decoder, and return their masks on the CPU."""
        device = self.network.device
        device_prompts = {name: prompt.to(device) for name, prompt in prompts.items()}
        with mixed_precision(device):
            output = self.network(image_embeddings=feature_maps, **device_prompts)
        logits = output.pred_masks[0].flatten(0, 1).float().cpu()
        return MaskProposals(logits, output.iou_scores.flatten().float().cpu())


def build_point_grid(points_per_axis: int, margin: float) -> Tensor:
    """Return a regular grid of point prompts in the unit square, `margin` from its edges."""
    coordinates = torch.linspace(margin, 1 - margin, points_per_axis)
    return torch.cartesian_prod(coordinates, coordinates)
