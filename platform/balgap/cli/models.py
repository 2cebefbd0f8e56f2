"""The commands `predict`, `export`, `serve`, `models list` and `models promote`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from balgap import api
from balgap.cli.display import print_json, print_records, print_table
from balgap.cli.flags import MODEL_HELP, DeviceFlag, JsonFlag, PluginFilesFlag, TrustFlag
from balgap.workflows.result_types import PredictionResult

app = typer.Typer()
registry_app = typer.Typer(help="Trained models by name, in MLflow's model registry.", no_args_is_help=True)

ModelArgument = Annotated[str, typer.Argument(help=MODEL_HELP)]
FastFlag = Annotated[bool, typer.Option("--fast", help="One image size, no postprocessor and no masks.")]
MinObjectSizeFlag = Annotated[
    int | None, typer.Option(help="Add tiles until objects of this many pixels are found. Default: the model's.")
]
MaxDetectionsFlag = Annotated[
    int | None, typer.Option(min=1, help="The maximum number of detections per image. Default: the model's.")
]


@app.command()
def predict(
    model: ModelArgument,
    paths: Annotated[
        list[str], typer.Argument(help="Images, videos and directories of them; or one camera index or stream URL.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(help="The directory for the detections and visualizations. A stream's default: standard output."),
    ] = None,
    format: Annotated[str | None, typer.Option(help="Also write OUT/labelled as coco, yolo or voc.")] = None,
    threshold: Annotated[
        float | None, typer.Option(min=0, max=1, help="The minimum score. Default: the model's. `evaluate` needs 0.")
    ] = None,
    every: Annotated[int, typer.Option(min=1, help="Process every Nth frame of a video.")] = 1,
    track: Annotated[bool, typer.Option("--track", help="Give the objects in a video ids, and count them.")] = False,
    fast: FastFlag = False,
    min_object_size: MinObjectSizeFlag = None,
    max_detections: MaxDetectionsFlag = None,
    device: DeviceFlag = "auto",
    trust: TrustFlag = False,
    plugin: PluginFilesFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Detect the objects in images, videos or a stream. Exits with status 1 if one is unreadable or cut off."""
    result = api.predict(
        model,
        paths,
        out=out,
        format=format,
        threshold=threshold,
        every=every,
        track=track,
        fast=fast,
        min_object_size=min_object_size,
        max_detections=max_detections,
        device=device,
        trust=trust,
        plugin=plugin or (),
    )
    # Without --out, standard output holds a stream's JSON lines.
    with redirect_stdout(sys.stdout if out else sys.stderr):
        if as_json:
            print_json(result)
        else:
            _print_summary(result, out)
    if result["unreadable"]:
        print("\n".join(result["unreadable"]), file=sys.stderr)
        raise typer.Exit(1)


def _print_summary(result: PredictionResult, output_directory: Path | None) -> None:
    totals = f"{result['detections']} objects in {result['images']} images"
    location = f"; see {output_directory}" if output_directory else ""
    print(f"Found {totals} at threshold {result['threshold']}{location}.")
    if result.get("dropped_frames"):
        print(f"Dropped {result['dropped_frames']} frames to stay current.")
    if "counts" in result:
        print_table(["class", "tracked objects"], sorted(result["counts"].items()))


@app.command()
def export(
    model: ModelArgument,
    out: Annotated[Path, typer.Option(help="The .onnx file to write.")],
    fast: FastFlag = False,
    int8: Annotated[bool, typer.Option("--int8", help="Quantize the transformers' linear layers, for CPUs.")] = False,
    batch: Annotated[
        bool, typer.Option("--batch", help="Take `images` of batch x height x width x 3, and add `image_indices`.")
    ] = False,
    masks: Annotated[bool, typer.Option("--masks", help="Add the output `masks`.")] = False,
    min_object_size: MinObjectSizeFlag = None,
    max_detections: MaxDetectionsFlag = None,
    trust: TrustFlag = False,
    plugin: PluginFilesFlag = None,
) -> None:
    """Write one ONNX file that includes NMS and the postprocessor, and needs only onnxruntime."""
    api.export(
        model,
        out=out,
        fast=fast,
        int8=int8,
        batch=batch,
        masks=masks,
        min_object_size=min_object_size,
        max_detections=max_detections,
        trust=trust,
        plugin=plugin or (),
    )
    print(f"Wrote {out}. Its metadata has the classes, the threshold and the input convention.")


@app.command()
def serve(
    model: ModelArgument,
    host: Annotated[str, typer.Option(help="The address to listen on. There is no authentication.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 selects a free port.")] = 8000,
    threshold: Annotated[
        float | None, typer.Option(min=0, max=1, help="The minimum score, unless a request has its own.")
    ] = None,
    max_upload_mb: Annotated[float, typer.Option(help="The size limit of a request, in megabytes.")] = 50,
    fast: FastFlag = False,
    min_object_size: MinObjectSizeFlag = None,
    max_detections: MaxDetectionsFlag = None,
    device: DeviceFlag = "auto",
    trust: TrustFlag = False,
    plugin: PluginFilesFlag = None,
) -> None:
    """Serve a model over HTTP: POST an image to /predict, and receive its detections as JSON."""
    api.serve(
        model,
        host=host,
        port=port,
        threshold=threshold,
        max_upload_mb=max_upload_mb,
        fast=fast,
        min_object_size=min_object_size,
        max_detections=max_detections,
        device=device,
        trust=trust,
        plugin=plugin or (),
        on_ready=lambda url: print(f"Serving {url}/predict with documentation at /docs. Ctrl-C stops it.", flush=True),
    )


@registry_app.command("list")
def list_named_models(as_json: JsonFlag = False) -> None:
    """List every named model with its versions and aliases."""
    from balgap.tracking.model_registry import list_models
    from balgap.tracking.store import TrackingStore

    versions = list_models(TrackingStore.open())
    if as_json:
        print_json(versions)
        return
    records = [{**version, "aliases": ", ".join(version["aliases"])} for version in versions]
    print_records(["name", "version", "aliases", "task", "map50", "map", "run_id"], records)


@registry_app.command("promote")
def promote_run(
    run: Annotated[str, typer.Argument(help="A run's id, its --out directory, or another NAME@ALIAS.")],
    name: Annotated[str, typer.Argument(help="NAME or NAME@ALIAS.")],
    as_json: JsonFlag = False,
) -> None:
    """Register a run's model as the next version of a name, and point an alias at it."""
    from balgap.tracking.model_registry import promote_model
    from balgap.tracking.store import TrackingStore

    version = promote_model(TrackingStore.open(), run, name)
    if as_json:
        print_json(version)
    else:
        print(f"{name} is version {version['version']}, from run {version['run_id']}.")
