"""Loads every role of a layout into a task."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from balgap.datasets.annotations import find_labels, list_class_names, match_labels, read_labels
from balgap.datasets.class_directories import find_class_directories
from balgap.datasets.class_names import match_class_names, normalize_class_name
from balgap.datasets.directory_layout import LABELLED_ROLES, Layout
from balgap.datasets.image_files import inspect_images, load_unlabelled_samples
from balgap.datasets.leaks import check_role_leaks
from balgap.datasets.mask_matching import is_image_or_mask, match_corrections
from balgap.datasets.meshes import find_mesh_assets, find_meshes
from balgap.datasets.seed_boxes import assign_prompt_boxes, find_seed_labels
from balgap.datasets.seed_images import SeedSource, find_seed_sources, load_seed_images, select_views
from balgap.datasets.task import Annotation, Mesh, Sample, SeedImage, Task
from balgap.datasets.unused_files import describe_unused_files
from balgap.imaging.discovery import list_files, list_photos
from balgap.structures import LabelledSet
from balgap_registry.errors import BalgapError, create_unknown_name_error
from balgap_registry.plugin_registry import PluginRegistry

DISTRACTOR_LABEL = -1


def load_task(
    layout: Layout,
    plugin_registry: PluginRegistry,
    *,
    transductive: bool = False,
    format_options: Mapping[str, object] | None = None,
) -> Task:
    """Decode and check the files of every role. The task's notes name the files that are not used.

    With `transductive`, `target` may hold test images. `format_options` has the format plugins' options by dotted name.
    """
    task = _TaskLoader(layout, plugin_registry, format_options or {}).load()
    return replace(task, transductive=check_role_leaks(task, allow_target=transductive))


class _TaskLoader:
    """Loads one layout, and records which files each role uses."""

    def __init__(self, layout: Layout, plugin_registry: PluginRegistry, format_options: Mapping[str, object]) -> None:
        self._layout = layout
        self._role_paths = layout.get_role_paths()
        self._plugin_registry = plugin_registry
        self._format_options = format_options
        self._used_paths: set[Path] = set()
        """The files that are read, and the files and directories that the task file deselects."""
        self._notes = list(layout.notes)

    def load(self) -> Task:
        """Return the task, without checking it for leaks."""
        layout = self._layout
        labelled_sets = {role: self._read_labelled_set(role) for role in LABELLED_ROLES if role in self._role_paths}
        class_directories = find_class_directories(layout.seeds, self._role_paths.values()) if layout.seeds else {}
        classes = self._select_classes(list(class_directories) or list_class_names(labelled_sets["real"]))
        matched_sets = {
            role: match_labels(labelled_set, self._role_paths[role], classes, layout.aliases)
            for role, labelled_set in labelled_sets.items()
        }
        self._notes += [note for matched_set in matched_sets.values() for note in matched_set.notes]
        real, test, val = (matched_sets.get(role) for role in ("real", "test", "val"))
        seed_images, meshes = self._load_seeds(class_directories, classes) if layout.seeds else ((), ())
        task = Task(
            classes,
            seed_images,
            meshes,
            distractors=self._load_distractors(),
            backgrounds=self._load_unlabelled_role("backgrounds"),
            style=self._load_style(classes),
            target=self._load_unlabelled_role("target"),
            real=real.samples if real else (),
            test=test.samples if test else (),
            val=val.samples if val else (),
            class_ids=test.class_ids if test else {name: index for index, name in enumerate(classes, 1)},
            name=layout.name,
            synthetic=layout.synthetic,
        )
        return replace(task, notes=(*self._notes, *describe_unused_files(self._role_paths, self._used_paths)))

    def _select_classes(self, available_classes: Sequence[str]) -> tuple[str, ...]:
        """Return the classes that the task file lists, spelled as in `available_classes`, or else all of those."""
        names_by_key = {normalize_class_name(name): name for name in available_classes}
        classes = []
        for name in self._layout.classes or available_classes:
            if normalize_class_name(name) not in names_by_key:
                raise create_unknown_name_error("class", name, available_classes)
            classes.append(name if name in available_classes else names_by_key[normalize_class_name(name)])
        match_class_names((), classes, {}, "seeds")  # refuses names that collide
        for alias, name in self._layout.aliases.items():
            if normalize_class_name(name) not in names_by_key:
                self._notes.append(f"[aliases] maps {alias!r} to {name!r}, which is not a class, so it has no effect.")
        return tuple(classes)

    def _load_seeds(
        self, class_directories: Mapping[str, Sequence[Path]], classes: Sequence[str]
    ) -> tuple[tuple[SeedImage, ...], tuple[Mesh, ...]]:
        """Return the seed images and the meshes of `classes`, in the order of their labels."""
        sources_by_class: dict[str, list[SeedSource]] = {}
        meshes: list[Mesh] = []
        for label, name in enumerate(classes):
            directories = class_directories[name]
            sources = [source for path in directories if path.is_dir() for source in self._find_sources(path, label)]
            class_meshes = [mesh for directory in directories for mesh in find_meshes(directory, label)]
            if not sources and not class_meshes:
                raise BalgapError(
                    f"The class directory {directories[0]} has no images, videos or meshes. Add some, or remove it."
                )
            sources_by_class[name] = sources
            meshes += class_meshes
            self._used_paths.update(mesh.path for mesh in class_meshes)
            self._used_paths.update(path for directory in directories for path in find_mesh_assets(directory))

        deselected_classes = [name for name in class_directories if name not in sources_by_class]
        self._used_paths.update(directory for name in deselected_classes for directory in class_directories[name])
        for name in deselected_classes:
            mesh_paths = filter(Path.is_file, class_directories[name])
            self._used_paths.update(path for mesh_path in mesh_paths for path in find_mesh_assets(mesh_path))
        corrections = self._match_corrections(sources_by_class, deselected_classes)
        selected_sources = []
        for sources in sources_by_class.values():
            for source in select_views(sources, self._layout.views):
                if source.image_path in corrections:
                    source = replace(source, mask_path=corrections[source.image_path], is_mask_correction=True)
                selected_sources.append(source)
        seed_images = load_seed_images(selected_sources)
        directories = [directory for name in classes for directory in class_directories[name] if directory.is_dir()]
        return self._add_prompt_boxes(seed_images, directories, classes), tuple(meshes)

    def _add_prompt_boxes(
        self, seed_images: Sequence[SeedImage], class_directories: Sequence[Path], classes: Sequence[str]
    ) -> tuple[SeedImage, ...]:
        """Return `seed_images` with the boxes of the label files beside them."""
        labelled_sets, notes = find_seed_labels(
            self._role_paths["seeds"], class_directories, self._plugin_registry, self._format_options
        )
        self._used_paths.update(path for labelled_set in labelled_sets for path in labelled_set.label_files)
        seed_images, box_notes = assign_prompt_boxes(seed_images, labelled_sets, classes, self._layout.aliases)
        self._notes += [*notes, *box_notes]
        return seed_images

    def _match_corrections(
        self, sources_by_class: Mapping[str, Sequence[SeedSource]], deselected_classes: Sequence[str]
    ) -> dict[Path, Path]:
        """Return the file of the `masks` role for each seed image that has one."""
        directory = self._layout.masks
        if directory is None:
            return {}
        images_by_class: dict[str, list[Path] | None] = dict.fromkeys(deselected_classes)
        for name, sources in sources_by_class.items():
            images_by_class[name] = [source.image_path for source in sources]
        corrections = match_corrections(directory, images_by_class)
        self._used_paths.update(filter(is_image_or_mask, list_files(directory)))
        return corrections

    def _find_sources(self, directory: Path, label: int) -> list[SeedSource]:
        """Return the seed sources under `directory`, and record their files as used."""
        sources = find_seed_sources(directory, label)
        for source in sources:
            self._used_paths.update(filter(None, (source.image_path, source.mask_path, source.video_path)))
        return sources

    def _load_distractors(self) -> tuple[SeedImage, ...]:
        directory = self._layout.distractors
        if directory is None:
            return ()
        sources = self._find_sources(directory, DISTRACTOR_LABEL)
        if not sources:
            raise BalgapError(f"The distractors directory {directory} has no images or videos.")
        return load_seed_images(sources)

    def _read_labelled_set(self, role: str) -> LabelledSet:
        """Read the labels of `role`. Beside seed images, `real` may consist of images with no objects."""
        require_boxes = role != "real" or self._layout.seeds is None
        path = self._role_paths[role]
        labelled_set = read_labels(path, self._plugin_registry, self._format_options, require_boxes=require_boxes)
        return self._select_scenes(labelled_set, role)

    def _select_scenes(self, labelled_set: LabelledSet, role: str) -> LabelledSet:
        """Return the labelled images that `[scenes]` selects for `role`."""
        self._used_paths.update(image.path for image in labelled_set.photos)
        images = [image for image in labelled_set.photos if self._layout.is_selected(role, image.path)]
        if not images:
            raise BalgapError(f"scenes.{role} selects no image of {self._role_paths[role]}.")
        return replace(labelled_set, photos=images)

    def _load_unlabelled_role(self, role: str) -> tuple[Sample, ...]:
        """Return the images of `role` that `[scenes]` selects, or nothing if the task lacks the role."""
        if role not in self._role_paths:
            return ()
        directory = self._role_paths[role]
        paths = list_photos(directory)
        self._used_paths.update(paths)
        selected_paths = [path for path in paths if self._layout.is_selected(role, path)]
        if not paths:
            raise BalgapError(f"The {role} directory {directory} has no images.")
        if not selected_paths:
            raise BalgapError(f"scenes.{role} selects no image of {directory}.")
        return load_unlabelled_samples(selected_paths)

    def _load_style(self, classes: Sequence[str]) -> tuple[Sample, ...]:
        """Return the whole `style` images or, if they are labelled, the boxes that show none of `classes`."""
        directory = self._layout.style
        labelled_set = find_labels(directory, self._plugin_registry, self._format_options) if directory else None
        if labelled_set is None:
            return self._load_unlabelled_role("style")

        self._notes += labelled_set.notes
        aliases = [alias for alias, name in self._layout.aliases.items() if name in classes]
        class_keys = {normalize_class_name(name) for name in (*classes, *aliases)}
        annotations_by_path = {
            image.path: tuple(
                Annotation(-1, box.xyxy) for box in image.boxes if normalize_class_name(box.name) not in class_keys
            )
            for image in self._select_scenes(labelled_set, "style").photos
        }
        image_files = inspect_images([path for path, annotations in annotations_by_path.items() if annotations])
        if not image_files:
            raise BalgapError(f"{directory} labels only the task's own classes. `style` is for other objects.")
        return tuple(Sample(image_file, annotations_by_path[path]) for path, image_file in image_files.items())
