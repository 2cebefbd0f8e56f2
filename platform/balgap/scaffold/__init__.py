"""`balgap plugins new`: writes an installable package around a small method that works."""

import keyword
import re
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from string import Template

from balgap_registry.errors import BalgapError, create_unknown_name_error
from balgap_registry.hookspecs import HOOK_NAMES
from balgap_registry.plugin_registry import PluginRegistry
from balgap_registry.plugin_spec import API_VERSION


@dataclass(frozen=True)
class KindTemplate:
    """What differs between the generated packages of two plugin kinds."""

    summary: str
    option_declaration: str
    option_help: str
    spec_arguments: str = ""
    """More arguments of the PluginSpec."""


KIND_TEMPLATES = {
    "mask": KindTemplate(
        "Segments what differs in colour from the image's border",
        "distance: float = Field(40, gt=0)",
        "The minimum RGB distance of an object pixel from the background colour.",
    ),
    "fg": KindTemplate(
        "Casts a shadow across the object",
        "depth: float = Field(0.5, gt=0, le=1)",
        "The fraction of the light that the darkest shadow removes.",
    ),
    "bg": KindTemplate(
        "Turns the background into coarse blocks", "block: int = Field(8, ge=2)", "A block's side in pixels."
    ),
    "paste": KindTemplate(
        "Puts one object in each cell of a grid",
        "cells: int = Field(2, ge=1, le=8)",
        "The number of grid cells in each dimension.",
    ),
    "detector": KindTemplate(
        "Finds patches of each class's colours",
        "bins: int = Field(6, ge=2, le=32)",
        "The number of histogram bins of each colour channel.",
    ),
    "da": KindTemplate(
        "Continues training, and averages checkpoints of the weights",
        "steps: int = Field(50, ge=1)",
        "Training steps between two averaged checkpoints.",
        'presets={"smoke": {"steps": 2}}, needs=frozenset({"trainable"})',
    ),
    "post": KindTemplate(
        "Lowers the scores of boxes whose colours differ from the seed images'",
        "bins: int = Field(6, ge=2, le=32)",
        "The number of histogram bins of each colour channel.",
    ),
    "format": KindTemplate(
        "One CSV file with a row for each box",
        'file: str = "$name.csv"',
        "The label file's name.",
        'provides=frozenset({"write"})',
    ),
}


def write_package(name: str, kind: str, parent: Path, plugin_registry: PluginRegistry) -> tuple[Path, str]:
    """Write the package `balgap-<name>` under `parent`, and return its directory and a command that uses it."""
    if kind not in KIND_TEMPLATES:
        raise create_unknown_name_error("kind", kind, KIND_TEMPLATES)
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name) or keyword.iskeyword(name):
        raise BalgapError(f"A plugin's name has lowercase letters, digits and hyphens, such as my-blur; not {name!r}.")
    installed_names = {plugin.spec.name for plugin in plugin_registry.plugins if plugin.spec.kind == kind}
    if name in installed_names | {"auto", "given", "none", "plugins", "registry", "configs"}:
        raise BalgapError(f"The name {name} is taken. Choose another.")
    directory = parent / f"balgap-{name}"
    if directory.exists():
        raise BalgapError(f"{directory} exists already. Choose another name, or move it.")
    module = "balgap_" + name.replace("-", "_")
    template = KIND_TEMPLATES[kind]
    arguments = f"generate --format {name} --out scenes" if kind == "format" else f"run --{kind} {name}"
    values = {
        "name": name,
        "kind": kind,
        "module": module,
        "hook": next(hook for hook_kind, hook in HOOK_NAMES.items() if hook_kind == kind),
        "base": "DiversifierOptions" if kind == "fg" else "Options",
        "summary": template.summary,
        "option": template.option_declaration.replace("$name", name),
        "help": template.option_help,
        "spec": f"\n            {template.spec_arguments}," if template.spec_arguments else "",
        "imports": "from pydantic import Field\n\n" if "Field" in template.option_declaration else "",
        "api": API_VERSION,
        "version": version("balgap"),
        "use": f"balgap {arguments} --preset smoke",
    }
    files = {
        "pyproject.toml": "pyproject",
        "README.md": "readme",
        f"{module}/__init__.py": "hooks",
        f"{module}/method.py": kind,
        f"tests/test_{module}.py": "test",
    }
    for path, template_name in files.items():
        text = (Path(__file__).parent / "templates" / f"{template_name}.txt").read_text(encoding="utf-8")
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_text(Template(text).substitute(values), encoding="utf-8")
    return directory, str(values["use"])
