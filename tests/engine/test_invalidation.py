"""Cached results are invalidated by edited code, upgraded libraries and corrupt files."""

import json
import shutil
import sys
import uuid

import numpy as np
import pytest
from PIL import Image

import balgap as balgap_package
from balgap import BalgapError
from helpers import (
    create_noise_image,
    create_rectangle_mask,
    create_smoke_plan,
    execute_stage,
    format_set_arguments,
    get_computed_stages,
    install_plugin_package,
    run_python,
    write_file,
)

HOOK_SOURCE = """
from balgap import PluginSpec, hookimpl

@hookimpl
def balgap_simplifiers():
    return [PluginSpec("bg", "constant", "A constant background", f"{__name__}%s:Constant")]
"""
METHOD_SOURCE = """
import numpy as np

class Constant:
    def __init__(self, options): ...

    def apply(self, image, rng):
        return np.full_like(image, %s)
"""
PYPROJECT = """
[project]
name = "{0}"
version = "1"
entry-points.balgap.constant = "{0}"
"""


@pytest.fixture
def seed_directory(tmp_path):
    write_file(
        tmp_path / "seeds" / "box" / "0.png", np.dstack([create_noise_image(), create_rectangle_mask() * np.uint8(255)])
    )
    write_file(tmp_path / "backgrounds" / "0.png", create_noise_image(1, 200, 200))
    return tmp_path / "seeds"


@pytest.fixture
def generate_background(balgap, seed_directory, tmp_path):
    """Return a function that runs `generate` with `--bg constant`, and returns the gray level of the background."""

    def generate(*arguments):
        output_directory = tmp_path / uuid.uuid4().hex
        options = format_set_arguments("scenes.count=1", "paste.cutpaste.size=[0.1,0.1]", "paste.cutpaste.stacks=0")
        roles = ["--seeds", seed_directory, "--backgrounds", tmp_path / "backgrounds"]
        stack = ["--preset", "smoke", "--fg", "none", "--bg", "constant"]
        balgap("generate", *roles, *stack, *options, *arguments, "--out", output_directory)
        return np.median(Image.open(next(output_directory.rglob("*.jpg"))))

    return generate


@pytest.fixture
def plugin_package(tmp_path, monkeypatch):
    """Install a package with the simplifier `constant`, and return its source directory."""
    name = f"plugin_{uuid.uuid4().hex}"
    write_file(tmp_path / "project" / "pyproject.toml", PYPROJECT.format(name))
    write_file(tmp_path / "project" / name / "__init__.py", HOOK_SOURCE % ".method")
    write_file(tmp_path / "project" / name / "method.py", METHOD_SOURCE % 100)
    install_plugin_package(tmp_path / "project", tmp_path / "site", monkeypatch)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    return tmp_path / "project" / name


def test_plugin_file_edited_in_one_process_runs_its_new_code(generate_background, tmp_path):
    for level in (100, 200, 100):
        path = write_file(tmp_path / "constant.py", HOOK_SOURCE % "" + METHOD_SOURCE % level)
        assert generate_background("--plugin", path) == level


def test_plugin_package_edited_in_one_process_runs_its_new_code(generate_background, plugin_package):
    for level in (100, 200, 100):
        write_file(plugin_package / "method.py", METHOD_SOURCE % level)
        assert generate_background() == level


def test_edited_local_module_of_a_plugin_runs_its_new_code(generate_background, plugin_package):
    module = f"levels_{uuid.uuid4().hex}"
    write_file(plugin_package / "method.py", f"from {module} import LEVEL" + METHOD_SOURCE % "LEVEL")
    for level in (100, 200):
        write_file(plugin_package.parent / f"{module}.py", f"LEVEL = {level}")
        assert generate_background() == level


def test_plugin_edited_between_planning_and_import_is_rejected(plugin_package, seed_directory, isolated_home):
    stage = create_smoke_plan(seeds=seed_directory, bg="constant").scenes
    assert stage.key
    write_file(plugin_package / "method.py", METHOD_SOURCE % 200)
    with pytest.raises(BalgapError, match="edited after this run was planned"):
        execute_stage(stage)


@pytest.mark.parametrize("upgraded_name", ["torch", "imported_library", "required_library"])
def test_library_upgrade_changes_the_key(plugin_package, seed_directory, tmp_path, monkeypatch, upgraded_name):
    write_file(plugin_package / "method.py", "import imported_library" + METHOD_SOURCE % 100)
    key_by_version = {}
    for version in ("1", "2"):
        site = tmp_path / f"site-{version}"
        for name in ("torch", "imported_library", "required_library"):
            metadata = f"Name: {name}\nVersion: {version if name == upgraded_name else 1}"
            if name == "imported_library":
                metadata += "\nRequires-Dist: required-library>=1"
            write_file(site / f"{name}-1.dist-info" / "METADATA", metadata)
            write_file(site / f"{name}-1.dist-info" / "RECORD", f"{name}/__init__.py,,")
        monkeypatch.syspath_prepend(site)
        key_by_version[version] = create_smoke_plan(seeds=seed_directory, bg="constant").scenes.key
    assert key_by_version["1"] != key_by_version["2"]


@pytest.mark.slow
def test_edited_stage_context_changes_the_key(seed_directory, tmp_path):
    package_copy = shutil.copytree(balgap_package.__path__[0], tmp_path / "platform" / "balgap")
    code = "from balgap.cli import main; main()"
    arguments = ["sweep", write_file(tmp_path / "sweep.toml", 'preset = "smoke"'), "--seeds", seed_directory]
    key_sets = []
    for _ in range(2):
        output = run_python(code, *arguments, "--dry-run", "--json", cwd=package_copy.parent)
        key_sets.append({stage["key"] for stage in json.loads(output)["stages"]})
        with (package_copy / "engine" / "context.py").open("a", encoding="utf-8") as file:
            file.write("EDITED = True\n")
    assert key_sets[0] and key_sets[0].isdisjoint(key_sets[1])


def test_truncated_cached_weights_are_recomputed(balgap, seed_directory, isolated_home, tmp_path):
    arguments = ["run", "--seeds", seed_directory, "--preset", "smoke", "--detector", "match"]
    balgap(*arguments)
    (weights_path,) = isolated_home.glob("cache/*/weights.safetensors")
    weights = weights_path.read_bytes()
    weights_path.write_bytes(weights[: len(weights) // 2])
    assert get_computed_stages(balgap.json(*arguments, "--out", tmp_path / "out")) == {"fit"}
    assert (tmp_path / "out" / "model" / "weights.safetensors").read_bytes() == weights


def test_empty_cache_record_is_recomputed_and_pruned(balgap, generate_background, plugin_package, isolated_home):
    def truncate_records():
        for path in isolated_home.glob("cache/*.json"):
            path.write_bytes(b"")

    generate_background()
    truncate_records()
    assert generate_background() == 100
    truncate_records()
    assert balgap.json("cache", "prune") == {"bytes": 0}
