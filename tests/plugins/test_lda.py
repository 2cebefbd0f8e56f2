import cv2
import numpy as np
import pytest
import torch

from balgap.testing.fixtures import Fixtures
from balgap_plugins.detectors import LdaOptions
from balgap_plugins.detectors.lda.detector import Lda
from balgap_plugins.detectors.lda.hog import compute_hog
from balgap_plugins.detectors.lda.statistics import BackgroundStatistics
from balgap_plugins.detectors.lda.templates import TEMPLATE_SHAPES
from helpers import create_noise_image, create_stage_context


def compute_gray_hog(gray):
    return compute_hog(torch.tensor(np.dstack([gray] * 3))[None])[0]


@pytest.mark.parametrize(("degrees", "signed"), [(0, 0), (180, 9), (40, 2), (280, 14)])
def test_hog_of_ramp_fills_one_orientation_bin(degrees, signed):
    # Every block normaliser leaves 1/2 in one bin, which is clipped to 0.2. Four are summed and halved.
    y, x = np.mgrid[:64, :64]
    cell = compute_gray_hog(x * np.cos(np.radians(degrees)) + y * np.sin(np.radians(degrees)))[:, 4, 4]
    expected = np.zeros(31)
    expected[[signed, 18 + signed % 9]], expected[27:] = 0.4, 0.2 / np.sqrt(18)
    assert cell.numpy() == pytest.approx(expected, abs=1e-5)


def test_hog_of_step_edge_is_confined_to_adjacent_cells():
    cells = compute_gray_hog(200.0 * (np.mgrid[:64, :64][1] >= 32))
    assert cells[0, 4].tolist() == pytest.approx([0, 0, 0, 0.4, 0.4, 0, 0, 0])
    assert not cells[1:18].any()


def test_statistics_match_numpy_covariance():
    level = torch.randn(3, 20, 17, generator=torch.Generator().manual_seed(0)).cumsum(2)
    cells, offset_cells = level[:, :-2, 3:].flatten(1), level[:, 2:, :-3].flatten(1)
    expected = np.cov(cells, offset_cells, bias=True)[:3, 3:]
    blocks = BackgroundStatistics.from_feature_maps([level]).blocks
    assert blocks[7 + 2, 7 - 3].numpy() == pytest.approx(expected, abs=1e-3)
    assert blocks[7 - 2, 7 + 3].numpy() == pytest.approx(expected.T, abs=1e-3)


def test_whitened_backgrounds_have_identity_covariance():
    rng = np.random.default_rng(0)
    smooth = [cv2.GaussianBlur(rng.normal(0, 9, (90, 90, 4)), (0, 0), 0.6) @ (np.eye(4) + 0.5) + 3 for _ in range(6)]
    levels = [torch.tensor(level).permute(2, 0, 1).float() for level in smooth]
    statistics = BackgroundStatistics.from_feature_maps(levels[:3])
    windows = torch.cat([torch.nn.functional.unfold(level, (3, 4)) for level in levels[3:]], dim=1)
    assert (windows.cov() - torch.eye(48)).abs().max() > 10
    assert ((statistics.compute_covariance_power((3, 4), -0.5) @ windows).cov() - torch.eye(48)).abs().max() < 0.12


def test_statistics_distance_matches_hand_computed_value():
    first = BackgroundStatistics(torch.tensor([3.0, 0]), torch.ones(15, 15, 2, 2))
    assert first.compute_distance(BackgroundStatistics(torch.tensor([0, 4.0]), 3 * first.blocks)) == pytest.approx(
        2 / 4 + 5 / 7
    )


def test_whitening_with_source_statistics_gives_plain_lda(tmp_path):
    scenes, ctx = Fixtures(tmp_path, None).scenes[:1], create_stage_context(tmp_path)
    model = Lda(LdaOptions(templates=1, side=140), 2)
    model.fit(scenes, ctx)
    plain = model.filters.clone()
    model.update_filters(model.estimate_statistics([create_noise_image(width=140, height=140)], ctx), ctx)
    assert not torch.allclose(model.filters, plain, atol=1e-2)
    source = model.estimate_statistics([scenes[0].image], ctx)
    model.update_filters(source, ctx)
    assert torch.allclose(model.filters, plain, atol=1e-4)

    rows, columns = shape = TEMPLATE_SHAPES[model.shapes[0]]
    (window,) = model.features.extract_windows(scenes[0].image, scenes[0].labels.boxes[:1], [shape])
    expected = torch.linalg.solve(
        source.compute_covariance_power(shape, 1), (window - source.mean[:, None, None]).flatten()
    )
    assert torch.cosine_similarity(expected, plain[0, :, :rows, :columns].flatten(), dim=0) > 0.9999
