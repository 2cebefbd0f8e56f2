"""Measures the direct effects of MUNIT and SWDA: `python -m benchmarks.method_diagnostics TASK BACKGROUNDS [PRESET]`.

It reads the stages of `--fg munit --bg gray`, with and without `--da swda`, from the cache or computes them.
"""

import sys
from collections.abc import Iterable, Sequence

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from scipy.linalg import sqrtm
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from balgap import Batch, Image, read_image
from balgap.config.request import Request
from balgap.engine.stage import Stage
from balgap.models.data_loader import stack_images
from balgap.models.features import read_features
from balgap.pipeline.graph import Plan
from balgap.pipeline.stages.encode import EncodedScenes
from balgap.pipeline.stages.train import TrainDetector
from balgap.workflows.session import Session
from balgap_plugins.detectors.rcnn.detector import FasterRcnn

MAX_IMAGES_PER_DOMAIN = 200
POSITIONS_PER_IMAGE = 40
TRAIN_FRACTION = 0.7


def execute_stage[Output](stage: Stage[Output], device: str) -> Output:
    """Compute `stage` unless it is cached, and return its output."""
    return Session().execute([stage], device).read(stage)


def compute_lab_statistics(images: Iterable[Image]) -> NDArray[np.float64]:
    """Return N x 6: each image's means and standard deviations of L, a and b."""
    return np.array([np.ravel(cv2.meanStdDev(cv2.cvtColor(image, cv2.COLOR_RGB2Lab))) for image in images], float)


def compute_colour_distance(first_images: Iterable[Image], second_images: Iterable[Image]) -> float:
    """Return the Fréchet distance between the Lab statistics of two image sets."""
    first_statistics = compute_lab_statistics(first_images)
    second_statistics = compute_lab_statistics(second_images)
    first_covariance, second_covariance = np.cov(first_statistics.T), np.cov(second_statistics.T)
    cross_term = sqrtm(first_covariance @ second_covariance).real
    mean_term = np.square(first_statistics.mean(0) - second_statistics.mean(0)).sum()
    return float(mean_term + np.trace(first_covariance + second_covariance - 2 * cross_term)) ** 0.5


def compute_edge_response(image: Image) -> NDArray[np.float64]:
    """Return the flattened Laplacian of Gaussian of the grayscale image."""
    return cv2.Laplacian(cv2.GaussianBlur(image.mean(axis=2), (0, 0), 1), -1).ravel()


def print_munit_diagnostics(plan: Plan) -> None:
    """Print how far MUNIT moves colours to the style images, how diverse its variants are, and how it keeps edges."""
    assert plan.variants is not None
    cutout_images = [cutout.image for cutout in execute_stage(plan.cutouts, plan.device)]
    variant_store = execute_stage(plan.variants, plan.device)
    variants_by_cutout = []
    for cutout_index in range(len(cutout_images)):
        variant_indices = range(plan.stack.settings.scenes.variants)
        variants = (variant_store.read_variant(cutout_index, variant_index) for variant_index in variant_indices)
        variants_by_cutout.append([variant for variant in variants if variant is not None])
    all_variants = [variant for variants in variants_by_cutout for variant in variants]
    style_images = [read_image(sample.image_file.path) for sample in plan.task.style]

    cutout_distance = compute_colour_distance(cutout_images, style_images)
    variant_distance = compute_colour_distance(all_variants, style_images)
    pairwise_differences = [cv2.absdiff(*variants[:2]).mean() for variants in variants_by_cutout if len(variants) > 1]
    edge_correlations = [
        np.corrcoef(compute_edge_response(image), compute_edge_response(variants[0]))[0, 1]
        for image, variants in zip(cutout_images, variants_by_cutout, strict=True)
    ]
    print(f"Colour distance to the style images: {cutout_distance:.1f} before MUNIT, {variant_distance:.1f} after")
    print(f"Mean absolute difference between two variants: {np.mean(pairwise_differences):.1f} levels")
    print(f"Correlation of a variant's edges with its cutout's: {np.mean(edge_correlations):.3f}")


def sample_low_level_features(plan: Plan, domains: Sequence[EncodedScenes], image_count: int) -> NDArray[np.float32]:
    """Return feature vectors at random positions of `Taps.low`, from the first `image_count` images of each domain."""
    model = plan.model_spec.load(execute_stage(plan.model, plan.device), "cpu")
    assert isinstance(model, FasterRcnn) and model.encoder is not None
    rng = np.random.default_rng(0)
    vectors = []
    for domain in domains:
        scenes = execute_stage(domain.scenes, plan.device)
        features_directory = execute_stage(domain.features, plan.device) if domain.features else None
        for index in range(image_count):
            images = stack_images([scenes[index]], "cpu")
            with torch.no_grad():
                (features,) = read_features(features_directory, index, "cpu") or [model.encoder.scenes(images)]
                feature_map = model.taps(Batch(images, features, [])).low[0]
            vectors.append(rng.choice(feature_map.flatten(1).mT.float().numpy(), POSITIONS_PER_IMAGE, replace=False))
    return np.concatenate(vectors)


def measure_domain_accuracies(vectors: NDArray[np.float32], image_count: int) -> list[float]:
    """Return the accuracies of three new domain classifiers on the vectors of held-out images."""
    domain_labels = np.repeat([0, 1], image_count * POSITIONS_PER_IMAGE)
    is_test_image = np.arange(image_count) >= TRAIN_FRACTION * image_count
    is_test = np.tile(is_test_image, 2).repeat(POSITIONS_PER_IMAGE)
    accuracies = []
    for random_seed in range(3):
        classifier = make_pipeline(
            StandardScaler(), MLPClassifier((64,), early_stopping=True, random_state=random_seed)
        )
        classifier.fit(vectors[~is_test], domain_labels[~is_test])
        accuracies.append(classifier.score(vectors[is_test], domain_labels[is_test]))
    return accuracies


def main(task: str, backgrounds: str, preset: str = "default") -> None:
    flags = {"task": task, "backgrounds": backgrounds, "fg": "munit", "bg": "gray", "preset": preset}
    plans = {adapter: Session().plan(Request.from_mapping(flags | {"da": adapter})) for adapter in ("none", "swda")}
    print_munit_diagnostics(plans["none"])
    train_stage = plans["swda"].model
    assert isinstance(train_stage, TrainDetector) and train_stage.target is not None
    source_domain = train_stage.sources[0].dataset
    assert isinstance(source_domain, EncodedScenes), "scenes.streamed must be 0"
    domains = [source_domain, train_stage.target]
    image_counts = [len(execute_stage(domain.scenes, plans["swda"].device)) for domain in domains]
    image_count = min(MAX_IMAGES_PER_DOMAIN, *image_counts)
    for adapter, plan in plans.items():
        accuracies = measure_domain_accuracies(sample_low_level_features(plan, domains, image_count), image_count)
        print(f"--da {adapter}: new domain classifiers have accuracies of {np.round(accuracies, 3)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
