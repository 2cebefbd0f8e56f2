import tomllib

import pytest

from balgap.testing import check_plugin
from balgap_plugins.detectors import MmdetOptions
from balgap_registry.plugin_registry import PluginRegistry
from balgap_registry.plugin_spec import KINDS
from helpers import ROOT, format_set_arguments, get_computed_stages, install_plugin_package, write_file

BUILT_IN_PLUGINS = [f"{p.spec.kind}.{p.spec.name}" for p in PluginRegistry.discover().plugins if p.package == "balgap"]
SLOW_PLUGINS = ("detector.", "post.sam2", "mask.sam2", "da.meanteacher", "da.repaste", "da.continue")
NARROW_RETINANET = {
    "neck": {"out_channels": 48},
    "bbox_head": {"in_channels": 48, "feat_channels": 48, "stacked_convs": 1},
}
INJECTED_BUGS = {
    "mask": ("> self.options.distance", "< self.options.distance", "True must be the object"),
    "fg": (
        "rng.uniform(0, 2 * np.pi)",
        "np.random.default_rng().uniform(0, 7)",
        "two results for the same random seed",
    ),
    "bg": ("        downscaled =", "        image[0, 0] = 0\n        downscaled =", "changed its input in place"),
    "paste": ("(left, top, left, top)", "(top, left, top, left)", "box"),
    "detector": ("torch.nn.Buffer(torch.ones(", "(torch.ones(", "After save and load"),
    "da": ("for count in range(2, 5)", "for count in ()", "left the model as it was"),
    "post": ("torch.nn.Buffer(torch.zeros(", "(torch.zeros(", "After save and load"),
    "format": ("(left, top, right, bottom)))", "(top, left, bottom, right)))", "other boxes than write got"),
}


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * name.startswith(SLOW_PLUGINS)) for name in BUILT_IN_PLUGINS],
)
def test_built_in_plugin_passes_conformance_checks(balgap, name, tmp_path):
    config = write_file(tmp_path / "config.py", f"_base_ = {str(MmdetOptions().config)!r}\nmodel = {NARROW_RETINANET}")
    findings = balgap.json(
        "plugins", "check", name, *(format_set_arguments(f"config={config}", "rate=1e-3") * (name == "detector.mmdet"))
    )
    assert findings and not any(finding["fault"] for finding in findings)


@pytest.mark.parametrize("kind", KINDS)
def test_scaffolded_plugin_passes_and_injected_bug_is_reported(balgap, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    correct_code, faulty_code, expected_message = INJECTED_BUGS[kind]
    for name in (f"good{kind}", f"bad{kind}"):
        balgap("plugins", "new", name, "--kind", kind)
        install_plugin_package(tmp_path / f"balgap-{name}", tmp_path, monkeypatch)
    method = tmp_path / f"balgap-bad{kind}" / f"balgap_bad{kind}" / "method.py"
    write_file(method, method.read_text().replace(correct_code, faulty_code))
    check_plugin(f"good{kind}")
    reply = balgap.call("plugins", "check", f"bad{kind}")
    assert reply.exit_code == 1 and expected_message in reply.stdout.splitlines()[-1]


def test_broken_and_conflicting_plugins_are_isolated(balgap, smoke_arguments, tmp_path, monkeypatch):
    clash = (
        "from balgap import *\n@hookimpl\ndef balgap_diversifiers(): return [PluginSpec('fg', 'relight', '', 'a:B')]"
    )
    newer = clash.replace("'relight', '', 'a:B'", "'newer', '', 'a:B', api=99")
    for name, code in (("raises", "1 / 0"), ("lacks", "import no_such_package"), ("clash", clash), ("newer", newer)):
        write_file(tmp_path / name / f"{name}_plugin.py", code)
        project = f'[project]\nname = "{name}"\nversion = "1"\nentry-points.balgap.{name} = "{name}_plugin"'
        install_plugin_package(write_file(tmp_path / name / "pyproject.toml", project).parent, tmp_path, monkeypatch)
    reasons = {row["package"]: row["reason"] for row in balgap.json("plugins", "list")["broken"]}
    assert (
        "ZeroDivisionError" in reasons["raises"] and "no_such_package" in reasons["lacks"] and "99" in reasons["newer"]
    )
    assert balgap.json("run", *smoke_arguments)["stack"]["fg"] == "relight"
    message = balgap.error("run", *smoke_arguments, "--fg", "relight")
    assert "balgap/relight" in message and "clash/relight" in message


@pytest.mark.slow
def test_editing_a_plugin_invalidates_its_stages_and_no_others(balgap, smoke_arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    balgap("plugins", "new", "edited", "--kind", "bg")
    install_plugin_package(tmp_path / "balgap-edited", tmp_path, monkeypatch)
    arguments = ["run", *smoke_arguments, "--bg", "edited", *format_set_arguments("train.steps=2")]
    balgap(*arguments)
    method = tmp_path / "balgap-edited" / "balgap_edited" / "method.py"
    write_file(method, method.read_text().replace(".copy()", " // 2"))
    recomputed = get_computed_stages(balgap.json(*arguments))
    assert {"paste", "train"} <= recomputed and not {"cutouts", "diversify", "backgrounds", "encode test"} & recomputed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "arguments"),
    [("fda", "--fg fda"), ("dafaster", "--da dafaster"), ("torchvision", "--detector torchvision --da swda+selftrain")],
)
def test_example_passes_checks_and_appears_on_leaderboard(
    balgap, smoke_arguments, isolated_tracking_store, name, arguments, tmp_path, monkeypatch
):
    directory = ROOT / "examples" / f"balgap-{name}"
    install_plugin_package(directory, tmp_path, monkeypatch)
    assert tomllib.loads((directory / "pyproject.toml").read_text())["project"]["dependencies"][0].startswith("balgap")
    check_plugin(name)
    balgap("run", *smoke_arguments, *arguments.split(), *format_set_arguments("train.steps=3", "scenes.count=8"))
    assert name in balgap.json("leaderboard")[0].values()


PLUGIN_SOURCE = """
import balgap

class Method:
    def __init__(self, options): ...
    def apply(self, seed, rng): return seed.image.copy()

@balgap.hookimpl
def balgap_diversifiers():
    return [balgap.PluginSpec("fg", "mine", "", __name__ + ":Method", provides=frozenset({{{capability!r}}}))]
"""


def test_misspelt_capability_is_named_with_nearest_valid_one(balgap, tmp_path):
    plugin = write_file(tmp_path / "misspelt.py", PLUGIN_SOURCE.format(capability="scenes"))
    message = balgap.error("plugins", "list", "--plugin", plugin)
    assert "'scenes'" in message and "Did you mean scene?" in message


def test_missing_method_of_declared_capability_is_named(tmp_path):
    plugin = write_file(tmp_path / "incomplete.py", PLUGIN_SOURCE.format(capability="scene"))
    with pytest.raises(AssertionError, match=r"fg\.mine lacks finish.*SceneDiversifier"):
        check_plugin("mine", files=[plugin])
