"""The LDA detector. Templates are stored whitened, `S^-1/2 (mu1 - mu0)`, so other statistics can adapt them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import batched_nms

from balgap import BalgapError, Detections, Image, Scene, list_photos, read_image, spread
from balgap_plugins.detectors.lda.features import Dinov2Features, GridShape, HogFeatures, compute_level_shapes
from balgap_plugins.detectors.lda.statistics import MAX_TEMPLATE_CELLS, BackgroundStatistics
from balgap_plugins.detectors.lda.templates import TEMPLATE_SHAPES, cluster_positives, collect_positives
from balgap_plugins.detectors.lda.visualization import draw_templates

if TYPE_CHECKING:
    from balgap import Context
    from balgap_plugins.detectors import LdaOptions

PADDING_CELLS = 2
"""Cells by which a window may extend past the image's top and left edges."""
PCA_IMAGE_COUNT = 20
CANDIDATES_PER_LEVEL = 150
MIN_CANDIDATES_PER_CLASS = 10
NMS_IOU_THRESHOLD = 0.3
MAX_DETECTIONS = 100
MIN_RESPONSE = 1
"""In standard deviations of the response to background."""
MIDPOINT_RESPONSE = 6
"""The response, in the same unit, that maps to a score of 0.5."""


class Lda(nn.Module):
    """Sliding-window templates. Class `c` owns the `options.templates` indices from `c * options.templates`."""

    def __init__(self, options: LdaOptions, class_count: int) -> None:
        super().__init__()
        self.options = options
        self.class_count = class_count
        self.features = HogFeatures() if options.features == "hog" else Dinov2Features()
        channels = self.features.channels
        template_count = class_count * options.templates
        offset_count = 2 * MAX_TEMPLATE_CELLS - 1
        self.shapes = nn.Buffer(torch.full((template_count,), -1))
        """Each template's index into TEMPLATE_SHAPES; -1 where its class had too few positives to fill it."""
        self.whitened = nn.Buffer(torch.zeros(template_count, channels, MAX_TEMPLATE_CELLS, MAX_TEMPLATE_CELLS))
        self.filters = nn.Buffer(torch.zeros_like(self.whitened))
        self.mean = nn.Buffer(torch.zeros(channels))
        self.source_mean = nn.Buffer(torch.zeros(channels))
        self.source_blocks = nn.Buffer(torch.zeros(offset_count, offset_count, channels, channels))

    def initialise(self, ctx: Context) -> None:
        """Do nothing: `fit` loads or estimates every tensor."""

    @torch.no_grad()
    def fit(self, scenes: Sequence[Scene], ctx: Context) -> None:
        """Estimate the background statistics, and cluster each class's whitened positives into templates."""
        images = [scene.image for scene in spread(scenes, self.options.images)]
        self.features.fit_projection(images[:PCA_IMAGE_COUNT])
        statistics = self.estimate_statistics(images, ctx)
        self.source_mean.copy_(statistics.mean)
        self.source_blocks.copy_(statistics.blocks)
        if self.options.statistics:
            statistics = self.estimate_statistics(self.options.statistics, ctx)
            ctx.record(0, statistics_from_source=statistics.compute_distance(self.source_statistics))

        positives = collect_positives(scenes, self.features, self.class_count, ctx)
        used_shapes = {shape for class_positives in positives for shape in class_positives}
        whitening = {shape: statistics.compute_covariance_power(shape, -0.5) for shape in used_shapes}
        for label, class_positives in enumerate(positives):
            whitened = {
                shape: (windows - statistics.mean[:, None, None]).flatten(1) @ whitening[shape]
                for shape, windows in class_positives.items()
            }
            templates = cluster_positives(whitened, self.options.templates, ctx.rng("views", label))
            for index, (shape, template) in enumerate(templates, start=label * self.options.templates):
                self.shapes[index] = TEMPLATE_SHAPES.index(shape)
                self.whitened[index, :, : shape[0], : shape[1]] = template.view(-1, *shape)
        self.update_filters(statistics, ctx)

    @property
    def source_statistics(self) -> BackgroundStatistics:
        """The background statistics of the training images."""
        return BackgroundStatistics(self.source_mean.cpu(), self.source_blocks.cpu())

    @torch.no_grad()
    def estimate_statistics(self, source: Sequence[Image] | Path, ctx: Context) -> BackgroundStatistics:
        """Estimate background statistics from at most `options.images` images of a sequence or a directory."""
        images: Sequence[Image]
        if isinstance(source, Path):
            paths = spread(list_photos(source), self.options.images)
            images = [read_image(path, self.options.side) for path in paths]
        else:
            images = spread(source, self.options.images)
        if not images:
            raise BalgapError(f"{source} has no images. Background statistics need at least one.")

        def iterate_levels() -> Iterator[Tensor]:
            """Yield one level per octave. Images are never enlarged, which would blur them more than any object."""
            for index in ctx.steps(len(images)):
                image = images[index]
                long_side = min(self.options.side, max(image.shape[:2]))
                yield from self.features.compute_pyramid(image, compute_level_shapes(image, long_side, 1))

        return BackgroundStatistics.from_feature_maps(iterate_levels())

    def group_templates_by_shape(self) -> Iterator[tuple[GridShape, Tensor]]:
        """Yield each template shape in use, with the indices of its templates."""
        for shape_index, shape in enumerate(TEMPLATE_SHAPES):
            template_indices = (self.shapes == shape_index).nonzero()[:, 0]
            if len(template_indices):
                yield shape, template_indices

    def update_filters(self, statistics: BackgroundStatistics, ctx: Context) -> None:
        """Set `filters = T^-1/2 whitened` for the covariance T of `statistics`, with unit variance on background."""
        self.mean.copy_(statistics.mean)
        for (rows, columns), indices in self.group_templates_by_shape():
            unit_templates = functional.normalize(self.whitened[indices, :, :rows, :columns].flatten(1).cpu())
            filters = unit_templates @ statistics.compute_covariance_power((rows, columns), -0.5)
            self.filters[indices, :, :rows, :columns] = filters.unflatten(1, (-1, rows, columns)).to(self.mean.device)
        ctx.picture("templates", draw_templates(self.filters.cpu(), self.shapes.tolist(), self.options.templates))

    def predict(self, image: Image) -> Detections:
        """Correlate the filters with every pyramid level, and apply per-class NMS to the highest responses."""
        height, width = image.shape[:2]
        level_shapes = compute_level_shapes(image, self.options.side, self.options.octave)
        levels = self.features.compute_pyramid(image, level_shapes)
        candidates = [self._find_candidates(level, width, height) for level in levels]
        boxes, responses, classes = (torch.cat(field) for field in zip(*candidates, strict=True))
        boxes = torch.minimum(boxes.clamp(min=0), torch.tensor([width, height] * 2))
        keep_indices = batched_nms(boxes, responses, classes, NMS_IOU_THRESHOLD)
        keep_indices = keep_indices[responses[keep_indices] > MIN_RESPONSE][:MAX_DETECTIONS]
        scores = ((responses[keep_indices] - MIDPOINT_RESPONSE) / 2).sigmoid()
        return Detections(boxes[keep_indices].numpy(), classes[keep_indices].numpy().astype(np.int64), scores.numpy())

    def _find_candidates(self, level: Tensor, width: int, height: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return the boxes, responses and classes of each class's best windows on one level of an image."""
        centred = level.to(self.mean.device) - self.mean[:, None, None]
        padded = functional.pad(centred, (PADDING_CELLS, MAX_TEMPLATE_CELLS - 1) * 2)
        response_maps = functional.conv2d(padded[None], self.filters)[0].cpu()
        class_maps, best_templates = response_maps.unflatten(0, (-1, self.options.templates)).max(dim=1)

        count_per_class = max(MIN_CANDIDATES_PER_CLASS, CANDIDATES_PER_LEVEL // self.class_count)
        responses, positions = class_maps.flatten(1).topk(min(count_per_class, class_maps[0].numel()))
        classes = torch.arange(self.class_count)[:, None].expand_as(positions)
        map_width = class_maps.shape[2]
        corners = torch.stack([positions % map_width, positions // map_width], dim=2) - PADDING_CELLS

        template_indices = classes * self.options.templates + best_templates.flatten(1).gather(1, positions)
        template_sizes = torch.tensor(TEMPLATE_SHAPES)[self.shapes.cpu()].flip(1)
        cell_size = torch.tensor([width / level.shape[2], height / level.shape[1]] * 2)
        boxes = torch.cat([corners, corners + template_sizes[template_indices]], dim=2) * cell_size
        return boxes.flatten(0, 1), responses.flatten(), classes.flatten()
