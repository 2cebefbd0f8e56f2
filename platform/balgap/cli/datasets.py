"""The commands `masks` and `generate`."""

from pathlib import Path
from typing import Annotated

import typer

from balgap import api
from balgap.cli.display import print_json, print_lines
from balgap.cli.flags import JsonFlag, RunFlags, add_run_flags

app = typer.Typer()


@app.command()
@add_run_flags
def masks(
    flags: RunFlags,
    out: Annotated[Path, typer.Option(help="The directory for <class>/<stem>.png and the contact sheet.")],
    as_json: JsonFlag = False,
) -> None:
    """Write each seed image's mask, white on the object, to check or correct."""
    result = api.masks(out=out, **flags)
    if as_json:
        print_json(result)
        return
    print_lines(result["notes"])
    print(f"Wrote {result['masks']} masks; see them in {result['sheet']}.")
    print(f"To correct one, overwrite its file, and run with --masks {out}.")


@app.command()
@add_run_flags
def generate(
    flags: RunFlags,
    out: Annotated[Path, typer.Option(help="The directory for the dataset.")],
    images: Annotated[int | None, typer.Option(help="The number of images. Default: scenes.count.")] = None,
    format: Annotated[str, typer.Option(help="coco, yolo or voc.")] = "coco",
    as_json: JsonFlag = False,
) -> None:
    """Write pasted scenes with their labels, for training with another tool."""
    result = api.generate(out=out, images=images, format=format, **flags)
    if as_json:
        print_json(result)
        return
    print_lines(result["notes"])
    print(f"Wrote {result['images']} images with {result['boxes']} boxes to {out}, as {format}.")
