"""The commands `run`, `gap` and `evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from balgap import api
from balgap.cli.display import print_gaps, print_json, print_lines, print_run, print_scores
from balgap.cli.flags import (
    MODEL_HELP,
    DeviceFlag,
    JsonFlag,
    PluginFilesFlag,
    RunFlags,
    TrustFlag,
    add_run_flags,
    get_single_value,
    parse_assignments,
)
from balgap.cli.models import FastFlag, MaxDetectionsFlag, MinObjectSizeFlag

app = typer.Typer()


@app.command()
@add_run_flags
def run(
    flags: RunFlags,
    out: Annotated[Path | None, typer.Option(help="Also write the result, the model and visualizations here.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a detector, score it, and record the run in MLflow. With no task, use the synthetic demo."""
    result = api.run(out=out, **flags)
    if as_json:
        print_json(result)
        return
    print_run(result, out)


@app.command()
@add_run_flags
def gap(
    flags: RunFlags,
    repeats: Annotated[int, typer.Option(min=1, help="Measurements of each gap, for a standard deviation.")] = 3,
    as_json: JsonFlag = False,
) -> None:
    """Measure the foreground and background domain gaps of the pasted scenes."""
    result = api.gap(repeats=repeats, **flags)
    if as_json:
        print_json(result)
        return
    print_gaps(result)
    print_lines([*result["notes"], result["advice"]])


@app.command()
def evaluate(
    test: Annotated[list[Path], typer.Option(help="Labelled images to score on.")],
    detections: Annotated[list[Path] | None, typer.Option(help="Detections in COCO's results format.")] = None,
    model: Annotated[list[str] | None, typer.Option(help=MODEL_HELP)] = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", help="An option of the label format: format.NAME.OPTION=VALUE.")
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="The minimum score for precision and recall. Default: the model's."),
    ] = None,
    fast: FastFlag = False,
    min_object_size: MinObjectSizeFlag = None,
    max_detections: MaxDetectionsFlag = None,
    device: DeviceFlag = "auto",
    trust: TrustFlag = False,
    plugin: PluginFilesFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Score a file of detections, or a model, on labelled images."""
    test_path = get_single_value("test", test)
    assert test_path is not None
    result = api.evaluate(
        test=test_path,
        model=get_single_value("model", model),
        detections=get_single_value("detections", detections),
        set=parse_assignments(assignments),
        threshold=threshold,
        fast=fast,
        min_object_size=min_object_size,
        max_detections=max_detections,
        device=device,
        trust=trust,
        plugin=plugin or (),
    )
    if as_json:
        print_json(result)
        return
    print_scores(result)
    print_lines(result["notes"])
