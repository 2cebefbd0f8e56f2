import re
from dataclasses import replace
from typing import get_protocol_members

import pytest
import torch
from safetensors.torch import load_file

import balgap as balgap_package
from balgap import RegionScores
from balgap_plugins.da.mean_teacher import compute_distillation_losses, merge_absent_classes, update_moving_average
from helpers import ROOT, create_smoke_plan, execute_stage, write_file

TRAINING_PAGE = ROOT / "docs" / "training.md"
SMALL_OPTIONS = {"scenes.count": 4, "train.steps": 2, "train.views": 2}


def create_scores(*probabilities):
    """Return the scores of one region, with these probabilities of the classes and the background."""
    class_logits = torch.tensor([probabilities]).log().requires_grad_()
    return RegionScores(torch.zeros(1, 5), class_logits, torch.zeros(1, 4), torch.zeros(1, 3))


def test_absent_classes_are_merged_with_the_background():
    merged = merge_absent_classes(create_scores(0.1, 0.2, 0.3, 0.4).class_logits, torch.tensor([True, False, True]))
    assert merged.exp()[0].tolist() == pytest.approx([0.1, 0.3, 0.6])


def test_class_loss_is_kl_divergence_from_the_teacher():
    losses = compute_distillation_losses(create_scores(0.5, 0.5), create_scores(0.9, 0.1), torch.tensor([True]))
    assert losses["distil_class"].item() == pytest.approx(0.368064, abs=1e-5)  # 0.9 ln 1.8 + 0.1 ln 0.2


@pytest.mark.parametrize(
    ("student", "teacher"), [((0.1, 0.8, 0.1), (0.1, 0.01, 0.89)), ((0.1, 0.01, 0.89), (0.1, 0.8, 0.1))]
)
def test_teacher_error_on_absent_class_gives_no_gradient(student, teacher):
    student_scores = create_scores(*student)
    losses = compute_distillation_losses(student_scores, create_scores(*teacher), torch.tensor([True, False]))
    (gradient,) = torch.autograd.grad(losses["distil_class"], student_scores.class_logits)
    assert gradient.abs().max() < 1e-6


@pytest.mark.parametrize(
    ("teacher", "expected_loss"), [((0.9, 0.05, 0.05), 4), ((0.05, 0.9, 0.05), 0), ((0.5, 0.1, 0.4), 0)]
)
def test_boxes_are_distilled_only_for_confident_present_classes(teacher, expected_loss):
    student_scores = replace(create_scores(0.2, 0.2, 0.6), box_deltas=torch.ones(1, 4))
    losses = compute_distillation_losses(student_scores, create_scores(*teacher), torch.tensor([True, False]))
    assert losses["distil_box"].item() == expected_loss


def test_moving_average_matches_torch():
    module = torch.nn.Linear(3, 2)
    reference = torch.optim.swa_utils.AveragedModel(
        module, multi_avg_fn=torch.optim.swa_utils.get_ema_multi_avg_fn(0.9)
    )
    reference.update_parameters(module)
    average = torch.nn.Linear(3, 2)
    average.load_state_dict(module.state_dict())
    for _ in range(3):
        module.reset_parameters()
        reference.update_parameters(module)
        update_moving_average(average, module, 0.9)
    torch.testing.assert_close(average.weight, reference.module.weight)


@pytest.mark.parametrize("preset", ["smoke", "quick", "default", "paper", "gpu"])
def test_refiners_have_the_schedule_of_their_control(task, preset):
    plan = create_smoke_plan(task=task, preset=preset, da="continue+selftrain+meanteacher+repaste")
    assert len({(plugin.options.rounds, plugin.options.steps, plugin.options.rate) for plugin in plan.stack.da}) == 1


@pytest.mark.slow
def test_tutorial_trains_a_mean_teacher_in_under_60_lines(task, tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", TRAINING_PAGE.read_text(), re.DOTALL)
    assert len(code.splitlines()) < 60
    assert re.findall(r"(?:from|import) (balgap\S*)", code) == ["balgap"]
    plan = create_smoke_plan(
        task=task, plugin=[write_file(tmp_path / "teacher.py", code)], da="teacher", set=SMALL_OPTIONS
    )
    result = execute_stage(plan.model)
    assert [step for step, loss in result.record.curves["distillation"] if loss > 0] == [0, 1, 2]

    before = load_file(execute_stage(plan.model.weights).directory / "weights.safetensors")
    after = load_file(result.directory / "weights.safetensors")
    changed_modules = {
        name.partition(".")[0] for name in before if not torch.equal(before[name].float(), after[name].float())
    }
    assert changed_modules == {"neck", "rpn_head", "roi_head"}


@pytest.mark.parametrize("name", ["Training", "TrainingStep", "TrainingHook", "SampleSource", "RegionScores"])
def test_every_member_of_the_training_contracts_is_documented(name):
    contract = getattr(balgap_package, name)
    members = contract.__dataclass_fields__ if name == "RegionScores" else get_protocol_members(contract)
    page = TRAINING_PAGE.read_text()
    assert [member for member in members if not re.search(rf"`{member}[`(]", page)] == []
