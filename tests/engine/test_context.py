"""The stage context: random generators and checkpoints."""

import torch

from helpers import create_stage_context, write_file


def test_generator_depends_only_on_random_seed_and_item(tmp_path):
    first, second = create_stage_context(tmp_path), create_stage_context(tmp_path / "elsewhere")
    second.rng(1).random()
    assert first.rng(2).random() == second.rng(2).random()
    assert len({first.rng(2).random(), first.rng(3).random(), create_stage_context(tmp_path, 1).rng(2).random()}) == 3


def test_truncated_checkpoint_restarts_the_loop(tmp_path):
    module = torch.nn.Linear(2, 2)
    list(create_stage_context(tmp_path).steps(3, module=module))
    assert list(create_stage_context(tmp_path).steps(3, module=module)) == []
    (checkpoint_path,) = tmp_path.rglob("*.pt")
    write_file(checkpoint_path, checkpoint_path.read_bytes()[:200])
    assert list(create_stage_context(tmp_path).steps(3, module=module)) == [0, 1, 2]
