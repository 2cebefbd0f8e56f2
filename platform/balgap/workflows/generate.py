"""`balgap generate`: writes the pasted scenes as a labelled dataset."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from balgap.config.request import ROLES, Request
from balgap.contracts import WritableFormat, build_plugin
from balgap.datasets.directory_layout import find_layout
from balgap.datasets.task import Task
from balgap.engine.executor import ProgressListener
from balgap.imaging.export import Export
from balgap.storage.artifacts import SceneStore
from balgap.storage.outputs import open_output_directory
from balgap.structures import get_image_size
from balgap.workflows.auto_balance import create_initial_plan, resolve_auto_axes
from balgap.workflows.input_paths import find_paths, list_input_paths
from balgap.workflows.result_types import GenerationResult
from balgap.workflows.run_results import collect_notes
from balgap.workflows.session import Session, check_options_used
from balgap_registry.capabilities import Capability
from balgap_registry.errors import BalgapError
from balgap_registry.plugin_registry import ConfiguredPlugin, PluginRegistry


def generate_dataset(session: Session, request: Request, format_name: str, output_directory: Path) -> GenerationResult:
    """Paste the request's training scenes, and write them with their labels in the format `format_name`."""
    initial_plan = create_initial_plan(session, request)
    check_options_used(request, [initial_plan])
    dataset_writer = build_dataset_writer(session.plugin_registry, format_name)
    if initial_plan.scenes is None:
        raise BalgapError("There is nothing to paste. Pass --seeds DIR.")
    _check_not_input_directory(output_directory, request, initial_plan.task)

    input_paths = list_input_paths(initial_plan)
    with open_output_directory(output_directory, "generate", input_paths=input_paths) as directory:
        plan = resolve_auto_axes(session, request).plan
        assert plan.scenes is not None
        with session.cache.pin([plan.scenes.key]):
            stage_results = session.execute([plan.scenes], plan.device)
            scenes = stage_results.read(plan.scenes)
            session.listener.on_start("write")
            dataset_writer.write(_iterate_exports(scenes, session.listener), plan.task.classes, directory)
    return {
        "images": len(scenes),
        "boxes": sum(len(scenes.read_labels(index).classes) for index in range(len(scenes))),
        "classes": list(plan.task.classes),
        "notes": collect_notes(plan, stage_results),
    }


def build_dataset_writer(plugin_registry: PluginRegistry, format_name: str) -> WritableFormat[Export]:
    """Build the format plugin `format_name` with its default options. Raises `BalgapError` if it cannot write."""
    plugin = plugin_registry.find("format", format_name)
    if Capability.WRITE not in plugin.spec.provides:
        specs = [other_plugin.spec for other_plugin in plugin_registry.list_by_kind("format")]
        writable_names = ", ".join(spec.name for spec in specs if Capability.WRITE in spec.provides)
        raise BalgapError(f"--format {format_name}: balgap reads it but does not write it. It writes {writable_names}.")
    return build_plugin(ConfiguredPlugin(plugin, plugin.spec.options()), WritableFormat[Export])


def _check_not_input_directory(output_directory: Path, request: Request, task: Task) -> None:
    """Raise if `output_directory` has a role or directly holds an input, where the dataset would be read as one."""
    input_directories = {path.parent for path in find_paths(task)}
    with suppress(BalgapError):  # The built-in demo has no layout.
        layout = find_layout(request)
        input_directories |= {getattr(layout, role) for role in ROLES if getattr(layout, role)}
    if output_directory.resolve() in {directory.resolve() for directory in input_directories}:
        raise BalgapError(
            f"--out {output_directory} is an input directory, so the next command would read the scenes as inputs. "
            f"Choose another --out, such as {output_directory / 'scenes'}."
        )


def _iterate_exports(scenes: SceneStore, listener: ProgressListener) -> Iterator[Export]:
    """Yield each scene with its cached file as the source, so that it is not encoded twice."""
    image_size = get_image_size(scenes[0].image)
    for index in range(len(scenes)):
        listener.on_progress(index, len(scenes))
        image_path = scenes.get_image_path(index)
        yield Export(f"{index:06}", image_path, image_size, scenes.read_labels(index), scenes.read_instances(index))
