"""Resolved options, as `result.json` and MLflow report them."""

import json

from helpers import create_smoke_plan, write_file

PLUGIN_SOURCE = """
from pathlib import Path
from balgap import Options, PluginSpec, hookimpl

class PathOptions(Options):
    palette: Path | None = None
    palettes: tuple[Path, ...] = ()
    text: str = ""

@hookimpl
def balgap_simplifiers():
    return [PluginSpec("bg", "paths", "Takes paths", f"{__name__}:Missing", PathOptions)]
"""


def resolve_options(task, tmp_path, **values):
    plugin_path = write_file(tmp_path / "paths.py", PLUGIN_SOURCE)
    return create_smoke_plan(task=task, plugin=[plugin_path], bg="paths", set={"bg": {"paths": values}}).stack.options


def test_options_contain_no_absolute_path(task, tmp_path):
    path = write_file(tmp_path / "private" / "palette.txt", "red")
    options = resolve_options(task, tmp_path, palette=path, palettes=[path, path.parent], text=str(path))
    assert options["bg.paths.palette"].startswith("palette.txt")
    assert tmp_path.name not in json.dumps(options)


def test_path_options_differ_by_file_content(task, tmp_path):
    contents = {"a": "red", "b": "red", "c": "blue"}
    paths = [write_file(tmp_path / directory / "palette.txt", text) for directory, text in contents.items()]
    values = [resolve_options(task, tmp_path, palette=path)["bg.paths.palette"] for path in paths]
    assert values[0] == values[1] != values[2]


def test_option_with_two_values_in_a_config_file_is_rejected(balgap, task, tmp_path):
    config_path = write_file(tmp_path / "run.toml", '[set]\n"train.steps" = 3\ntrain.steps = 4')
    assert "train.steps is set twice" in balgap.error(
        "masks", "--task", task, "--config", config_path, "--out", tmp_path / "out"
    )
