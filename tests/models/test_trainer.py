"""The training loop with a one-parameter detector, whose weights have a closed form."""

import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from balgap import BalgapError, Labels, Scene
from balgap.engine import context
from balgap.models.data_loader import BatchLoader, TrainingSource, schedule_batches
from balgap.models.features import FeatureCache
from balgap.models.trainer import TargetViews, Trainer
from balgap.pipeline.training_data import add_sources
from helpers import create_stage_context

LEARNING_RATE = 0.1
SPEC_WITHOUT_ENCODER = SimpleNamespace(get_encoder=lambda detector: None)


class ScalarDetector(torch.nn.Module):
    """Its loss is its weight, so each step lowers the weight by the learning rate."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def optimizer(self, parameters, steps):
        optimizer = torch.optim.SGD(parameters, LEARNING_RATE)
        return optimizer, torch.optim.lr_scheduler.ConstantLR(optimizer, 1)

    def losses(self, batch):
        return {"loss_weight": self.weight.clone()}, None


class SummingHook(torch.nn.Module):
    """Sums the weights after each step. Its loss depends on that sum, on the batch and on torch's generator."""

    def __init__(self, interrupted_step=None):
        super().__init__()
        self.weight_sum = torch.nn.Buffer(torch.zeros(()))
        self.interrupted_step = interrupted_step

    def compute_losses(self, step):
        if step.index == self.interrupted_step:
            raise KeyboardInterrupt
        gradient = self.weight_sum / 10 + torch.rand(()) + step.source.images.float().mean() / 10
        return {"loss_hook": gradient * step.model.weight}

    def after_step(self, step):
        self.weight_sum += step.model.weight.detach()


class FunctionHook(torch.nn.Module):
    def __init__(self, compute_losses):
        super().__init__()
        self.compute_losses = compute_losses

    def after_step(self, step):
        pass


class CountingEncoder:
    image_count = 0

    def scenes(self, images):
        self.image_count += len(images)
        return images[:, 0, 0].float()


def create_source(name, values, **fields):
    """Return a source whose scenes are filled with `values`."""
    return TrainingSource(name, [Scene(np.full((4, 4, 3), value, np.uint8), Labels()) for value in values], **fields)


def fit_detector(directory, step_count, validator=None, **arguments):
    detector = ScalarDetector()
    ctx = create_stage_context(directory)
    trainer = Trainer(SPEC_WITHOUT_ENCODER, ctx, 2, validator)
    trainer.fit(detector, [(create_source("scenes", range(5)), 1)], step_count, **arguments)
    return detector.weight.item(), ctx.log.curves


def test_hook_losses_are_added_to_detector_losses(tmp_path):
    hook = FunctionHook(lambda step: {"loss_hook": 2 * step.model.weight})
    weight, curves = fit_detector(tmp_path, 4, hooks=[hook])
    assert weight == pytest.approx(-4 * 3 * LEARNING_RATE)
    assert len(curves["loss_hook"]) == 4


def test_interrupted_loop_restores_hook_state_and_reaches_the_same_weight(tmp_path, monkeypatch):
    monkeypatch.setattr(context, "MIN_CHECKPOINT_INTERVAL", 0)
    monkeypatch.setattr(context, "CHECKPOINT_INTERVAL_FACTOR", 0)
    (tmp_path / "resumed").mkdir()
    expected_weight, _ = fit_detector(tmp_path, 6, hooks=[SummingHook()])
    with pytest.raises(KeyboardInterrupt):
        fit_detector(tmp_path / "resumed", 6, hooks=[SummingHook(interrupted_step=4)])
    weight, _ = fit_detector(tmp_path / "resumed", 6, hooks=[SummingHook(interrupted_step=3)])
    assert weight == expected_weight


def test_weak_and_strong_batches_have_the_same_views_when_steps_are_skipped(tmp_path):
    differences = []

    def compare_views(step):
        weak_images = step.weak.images
        if step.index % 2:
            differences.extend((step.strong.images - weak_images).unique().tolist())
        return {}

    views = TargetViews(create_source("weak", range(7)), create_source("strong", range(100, 107)))
    fit_detector(tmp_path, 6, hooks=[FunctionHook(compare_views)], target=views)
    assert differences == [100] * 3


@pytest.mark.parametrize(
    ("compute_losses", "message"),
    [(lambda step: step.weak, 'must list "target"'), (lambda step: {"loss_weight": torch.ones(())}, "Rename it")],
)
def test_invalid_hook_is_refused(tmp_path, compute_losses, message):
    with pytest.raises(BalgapError, match=message):
        fit_detector(tmp_path, 1, hooks=[FunctionHook(compute_losses)])


def test_validation_is_recorded_at_even_intervals_up_to_the_last_step(tmp_path):
    _, curves = fit_detector(tmp_path, 20, lambda detector: {"val_map": detector.weight.item()}, first_step=100)
    steps, values = zip(*curves["val_map"], strict=True)
    assert steps == tuple(range(101, 120, 3))
    assert values == pytest.approx([-LEARNING_RATE * (step - 99) for step in steps], abs=1e-5)


@pytest.mark.parametrize(("granted_bytes", "expected_count"), [(10_000, 4), (0, 12)])
def test_scene_is_encoded_once_if_the_cache_has_space(tmp_path, granted_bytes, expected_count):
    source = create_source("scenes", range(4), features=FeatureCache(tmp_path / "features", lambda _: granted_bytes))
    encoder = CountingEncoder()
    loader = BatchLoader(schedule_batches([(source, 1)], 6, 2, create_stage_context(tmp_path), 0), encoder, "cpu")
    for batch in map(loader.load_batch, range(6)):
        assert torch.equal(batch.features, batch.images[:, 0, 0].float())
    assert encoder.image_count == expected_count


class ProcessIdScenes:
    def __len__(self):
        return 9

    def __getitem__(self, index):
        return Scene(np.full((4, 4, 3), index, np.uint8), Labels(classes=np.array([os.getpid()])))


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
def test_streamed_scenes_come_from_worker_processes_in_schedule_order(tmp_path):
    source = TrainingSource("scenes", ProcessIdScenes(), is_streamed=True)
    schedule = schedule_batches([(source, 1)], 5, 2, create_stage_context(tmp_path), 0)
    loader = BatchLoader(schedule, None, "cpu")
    for step in range(2, 5):
        batch = loader.load_batch(step)
        assert batch.images[:, 0, 0, 0].tolist() == [index for _, index in schedule[step]]
        assert batch.labels[0].classes[0] != os.getpid()


@given(st.floats(0.05, 0.95), st.integers(1, 9), st.integers(1, 9))
def test_extra_sources_share_their_weight_by_length(tmp_path_factory, mix, first_length, second_length):
    extra_sources = [create_source("first", range(first_length)), create_source("second", range(second_length))]
    mixture = add_sources([(create_source("scenes", range(3)), 1)], extra_sources, mix)
    schedule = schedule_batches(mixture, 50, 2, create_stage_context(tmp_path_factory.getbasetemp()), 0)
    names = [source.name for samples in schedule for source, _ in samples]
    assert names.count("scenes") == pytest.approx(100 * (1 - mix), abs=1)
    assert names.count("first") == pytest.approx(100 * mix * first_length / (first_length + second_length), abs=1)
