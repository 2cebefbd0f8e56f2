"""Times prediction: against RF-DETR-Nano and `match`, from a cold start, and through each interface."""

import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import requests

import balgap
from balgap.imaging.video import VideoWriter, read_video_frames
from balgap.models.model import Model
from benchmarks.baselines import build_rf_detr_runners, build_stock_mmdet_predictor
from benchmarks.timing import BALGAP_EXECUTABLE, Timer, Timing, time_alternately, time_call, time_command, time_per_item

IMAGE_COUNT = 10
FAST_FLAGS = ("--fast",)
INT8_FLAGS = ("--fast", "--int8")


def list_sample_images(task_directory: Path) -> list[Path]:
    """Return `IMAGE_COUNT` evenly spaced test images."""
    return balgap.spread(balgap.list_photos(task_directory / "test"), IMAGE_COUNT)


@contextmanager
def start_server(*arguments: object) -> Iterator[str]:
    """Run `balgap serve ARGUMENTS...` on a free loopback port, and yield the URL of /predict."""
    command = [BALGAP_EXECUTABLE, "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[1]
        finally:
            process.terminate()


@dataclass
class PredictionBenchmark:
    """The groups of rows that time one model on the test images of a task, on the CPU."""

    model_directory: Path
    task_directory: Path
    work_directory: Path
    export_directory: Path

    @cached_property
    def images(self) -> list[balgap.Image]:
        return [balgap.read_image(path) for path in list_sample_images(self.task_directory)]

    def export_model(self, flags: tuple[str, ...]) -> Path:
        """Return the ONNX file that `export` writes with `flags`. An existing one is reused."""
        path = self.export_directory / f"model{''.join(flags)}.onnx"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            time_command("export", self.model_directory, *flags, "--out", path)
        return path

    def time_fast_model(self, baseline_timers: Mapping[str, Timer]) -> Iterator[Timing]:
        """Time `--fast` in each runtime, against RF-DETR-Nano in its faster runtime and against `baseline_timers`."""
        references = {"`--fast` in torch": self.model_directory}
        for flags in (FAST_FLAGS, INT8_FLAGS):
            references[f"`{' '.join(flags)}` in onnxruntime"] = self.export_model(flags)
        model_timers = {
            name: partial(time_per_item, balgap.load(reference, fast=True, device="cpu").predict, self.images)
            for name, reference in references.items()
        }
        rf_detr_timers = {
            f"RF-DETR-Nano in {runtime}": partial(time_call, runner, 5)
            for runtime, runner in build_rf_detr_runners().items()
        }
        seconds = time_alternately({**model_timers, **rf_detr_timers, **baseline_timers})
        for baseline_name in (min(rf_detr_timers, key=seconds.__getitem__), *baseline_timers):
            for name in model_timers:
                yield Timing(name, seconds[name], baseline_name, seconds[baseline_name])

    def time_against_mmdet(self) -> Iterator[Timing]:
        """Time `--fast` in torch, against mmdet's own Faster R-CNN."""
        model = balgap.load(self.model_directory, fast=True, device="cpu")
        stock_seconds = time_per_item(build_stock_mmdet_predictor(len(model.classes)), self.images[:2])
        yield Timing("`--fast` in torch", time_per_item(model.predict, self.images), "stock mmdet", stock_seconds)

    @cached_property
    def match_baseline(self) -> tuple[str, float]:
        """The name of the detector `match`, and its seconds per image with the same seed images."""
        flags = {"seeds": self.task_directory / "seeds", "detector": "match", "post": "none"}
        match_model = balgap.load(balgap.run(**flags, progress=False)["run_id"], device="cpu")
        return "`match`", time_call(partial(match_model.predict, self.images[0]))

    def time_postprocessed_model(self) -> Iterator[Timing]:
        """Time the whole model in torch, against `match`."""
        model = balgap.load(self.model_directory, device="cpu")
        seconds = time_per_item(model.predict, self.images)
        yield Timing(f"`--post {model.post or 'none'}` in torch", seconds, *self.match_baseline)

    def time_postprocessed_exports(self) -> Iterator[Timing]:
        """Time the whole model's ONNX files, against `match`."""
        for runtime, export_flags in (("onnxruntime", ()), ("onnxruntime, `--int8`", ("--int8",))):
            model = balgap.load(self.export_model(export_flags), device="cpu")
            seconds = time_per_item(model.predict, self.images)
            yield Timing(f"`--post {model.post or 'none'}` in {runtime}", seconds, *self.match_baseline)

    def time_start(self) -> Iterator[Timing]:
        """Time the whole process of `predict` on one image, from ONNX files and from the model's directory."""
        arguments = [list_sample_images(self.task_directory)[0], "--out", self.work_directory / "start"]
        directory_seconds = time_call(partial(time_command, "predict", self.model_directory, "--fast", *arguments), 3)
        for flags in (FAST_FLAGS, INT8_FLAGS):
            seconds = time_call(partial(time_command, "predict", self.export_model(flags), *arguments), 3)
            name = f"`predict model.onnx` from `{' '.join(flags)}`, one image"
            yield Timing(name, seconds, "from the directory", directory_seconds)

    def time_interfaces(self) -> Iterator[Timing]:
        """Time `--fast` through each interface on each kind of input. Only `predict` includes its start."""
        inputs = self._write_inputs()
        onnx_path = self.export_model(FAST_FLAGS)
        for interface, reference in (("`Model.predict`", self.model_directory), ("the ONNX file", onnx_path)):
            model = balgap.load(reference, fast=True, device="cpu")
            model.predict(self.images[0])
            for input_name, path in inputs.items():
                yield Timing(f"{interface}, {input_name}", time_call(partial(_predict_path, model, path)))
        for interface, reference in (("`predict`", self.model_directory), ("`predict model.onnx`", onnx_path)):
            for input_name, path in inputs.items():
                seconds = time_command("predict", reference, path, "--fast", "--out", self.work_directory / "output")
                yield Timing(f"{interface}, {input_name}", seconds)
        with start_server(onnx_path) as url:
            _upload_path(url, inputs["one image"], self.work_directory)
            for input_name, path in inputs.items():
                seconds = time_call(partial(_upload_path, url, path, self.work_directory))
                yield Timing(f"`serve model.onnx`, {input_name}", seconds)

    def _write_inputs(self) -> dict[str, Path]:
        image_directory = self.work_directory / "images"
        image_directory.mkdir(exist_ok=True)
        video_path = self.work_directory / "video.mp4"
        with VideoWriter(video_path) as video_writer:
            for index, image in enumerate(self.images):
                resized_image = balgap.resize(image, 640, 480)
                balgap.write_image(image_directory / f"{index}.jpg", resized_image)
                video_writer.write_frame(resized_image, 25)
        large_image_path = self.work_directory / "large.jpg"
        balgap.write_image(large_image_path, balgap.resize(self.images[0], 4000, 3000))
        return {
            "one image": image_directory / "0.jpg",
            f"a directory of {len(self.images)}": image_directory,
            f"a video of {len(self.images)} frames": video_path,
            "12 megapixels": large_image_path,
        }


def _iterate_images(path: Path) -> Iterator[Path | balgap.Image]:
    """Yield an image's path, the paths in a directory, or a video's frames."""
    if path.suffix == ".mp4":
        yield from (frame.image for frame in read_video_frames(path))
    else:
        yield from sorted(path.iterdir()) if path.is_dir() else [path]


def _predict_path(model: Model, path: Path) -> list[balgap.Detections]:
    """Predict on a video as an iterator of frames, and on image files as a list."""
    images = _iterate_images(path)
    return list(model.predict(images if path.suffix == ".mp4" else list(images)))


def _upload_path(url: str, path: Path, work_directory: Path) -> None:
    """Post each image of `path`. A video's frames are encoded as JPEG first, as a client would."""
    frame_path = work_directory / "frame.jpg"
    for image in _iterate_images(path):
        if not isinstance(image, Path):
            balgap.write_image(frame_path, image)
        content = (image if isinstance(image, Path) else frame_path).read_bytes()
        requests.post(url, data=content, timeout=600).raise_for_status()
