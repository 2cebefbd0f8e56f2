"""The flags that several commands share."""

import functools
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from balgap.config.request import AXES, parse_assignment
from balgap_registry.errors import BalgapError

PLUGIN_HELP = "Load the plugins of a Python file. Repeatable."
DEVICE_HELP = "auto, cpu, cuda or mps."
MODEL_HELP = "A model's directory, ONNX file, run id or NAME@ALIAS."

JsonFlag = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
PluginFilesFlag = Annotated[list[Path] | None, typer.Option("--plugin", help=PLUGIN_HELP)]
TrustFlag = Annotated[bool, typer.Option("--trust", help="Load a model whose config can execute code.")]
DeviceFlag = Annotated[str, typer.Option(help=DEVICE_HELP)]

type RunFlags = dict[str, Any]
"""The values that Typer parsed for the flags of `balgap run`, as keyword arguments of the Python API."""

_RUN_FLAGS_BY_PANEL: dict[str, dict[str, tuple[type, str]]] = {
    "Task": {
        "task": (Path, "A directory with a subdirectory for each role, a task file, or a public task's name."),
        "data": (Path, "The directory to which a task file's paths are relative."),
        "seeds": (Path, "A directory with a subdirectory of images, videos or meshes for each class."),
        "masks": (Path, "Masks that replace those beside the seed images, as <class>/<stem>.png."),
        "backgrounds": (Path, "Any images without the objects."),
        "distractors": (Path, "Images of other objects, pasted without labels."),
        "style": (Path, "Images of other objects in real lighting, for the GANs."),
        "target": (Path, "Unlabelled images from the target domain."),
        "real": (Path, "Labelled images to train on."),
        "test": (Path, "Labelled images to score on."),
        "val": (Path, "Labelled images that are scored during training, as a curve in MLflow."),
        "feedback": (Path, "Answers from `balgap review`. Default: the task's feedback.json."),
        "transductive": (bool, "Allow test images in the target role, and mark the run."),
    },
    "Methods (see `balgap plugins list`)": {
        "mask": (str, "Predict every mask with this method. Default: use the provided masks."),
        "fg": (str, "Foreground diversifiers, joined by +, or auto. Default: relight."),
        "bg": (str, "Background simplifiers, joined by +, or auto. Default: none."),
        "paste": (str, "The method that composes scenes. Default: cutpaste."),
        "detector": (str, "The detector to train. Default: faster-rcnn."),
        "da": (str, "Domain adapters, joined by +. Default: none."),
        "post": (str, "The postprocessor. Default: sam2, or none with the presets smoke, quick and paper."),
        "plugin": (list[Path], PLUGIN_HELP),
    },
    "Settings": {
        "preset": (str, "smoke, quick, default or paper."),
        "config": (Path, "A TOML file whose keys are these flags."),
        "set": (list[str], "KEY=VALUE, such as train.steps=500 or fg.munit.width=32. Repeatable."),
        "min_object_size": (int, "Add tiles until objects of this many pixels are found. Default: from --target."),
        "seed": (int, "The random seed. Default: 0."),
        "device": (str, DEVICE_HELP),
        "name": (str, "A name for the run in MLflow and on the leaderboard."),
    },
}
"""The type and help text of each flag, by its panel in `--help`."""


def add_run_flags(command: Callable[..., None], *, repeatable_methods: bool = False) -> Callable[..., None]:
    """Replace the first parameter of `command`, a `RunFlags`, with the flags of `balgap run`.

    A flag that `command` declares itself is left out. A repeated path flag is an error, since Typer would drop a path.
    With `repeatable_methods`, flags such as `--bg` give lists.
    """
    command_parameters = list(inspect.signature(command).parameters.values())[1:]
    declared_names = {parameter.name for parameter in command_parameters}
    flag_parameters = []
    single_path_names = []
    for panel, flags in _RUN_FLAGS_BY_PANEL.items():
        for name, (value_type, help_text) in flags.items():
            if name in declared_names:
                continue
            if value_type is Path:
                single_path_names.append(name)
                value_type = list[Path]
            elif repeatable_methods and name in AXES:
                value_type = list[str]
            option = typer.Option(f"--{name.replace('_', '-')}", help=help_text, rich_help_panel=panel)
            annotation = Annotated[value_type | None, option]  # type: ignore[valid-type]
            flag_parameters.append(
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            )

    @functools.wraps(command)
    def invoke_command(**arguments: object) -> None:
        run_flags: RunFlags = {parameter.name: arguments.pop(parameter.name) for parameter in flag_parameters}
        for name in single_path_names:
            run_flags[name] = get_single_value(name, run_flags[name])
        run_flags["set"] = parse_assignments(run_flags["set"])
        command(run_flags, **arguments)

    parameters = [*command_parameters, *flag_parameters]
    invoke_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    invoke_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return invoke_command


def get_single_value[T](flag_name: str, values: Sequence[T] | None) -> T | None:
    """Return the value of a flag, or None if it is absent. Raises `BalgapError` if it has several."""
    distinct_values = list(dict.fromkeys(values or ()))
    if len(distinct_values) > 1:
        remedy = " Only `balgap sweep` takes several tasks." if flag_name == "task" else ""
        raise BalgapError(
            f"--{flag_name} takes one value, and received {', '.join(map(str, distinct_values))}.{remedy}"
        )
    return distinct_values[0] if distinct_values else None


def parse_assignments(assignments: Sequence[str] | None) -> dict[str, object]:
    """Return the values of `--set KEY=VALUE` flags, by key."""
    return dict(map(parse_assignment, assignments or ()))
