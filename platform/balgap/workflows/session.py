"""The state that workflows share: the plugin registry, the cache and the tracking store."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.metadata import entry_points
from pathlib import Path

from balgap.config.request import Request
from balgap.config.resolver import Resolver
from balgap.datasets.directory_layout import ALL_ROLES, Layout, find_layout
from balgap.datasets.loader import load_task
from balgap.datasets.reviewed_boxes import add_feedback
from balgap.datasets.task import Task
from balgap.engine.cache import Cache
from balgap.engine.devices import get_device_signature, select_device
from balgap.engine.executor import Executor, ProgressListener, StageResults
from balgap.engine.imports import get_top_level_package
from balgap.engine.source_digest import unload_edited_modules
from balgap.engine.stage import Stage
from balgap.pipeline.checkpoint_classes import match_checkpoint_classes
from balgap.pipeline.graph import Plan
from balgap.pipeline.validation import validate_options_used, validate_roles, validate_task
from balgap.tracking.store import TrackingStore
from balgap_registry.hookspecs import PROJECT
from balgap_registry.plugin_registry import PluginRegistry


@dataclass
class Session:
    """The context of one command. It loads each task, and plans each request, only once."""

    plugin_registry: PluginRegistry = field(default_factory=PluginRegistry.discover)
    listener: ProgressListener = field(default_factory=ProgressListener)
    cache: Cache = field(default_factory=Cache.from_environment)
    _tasks: dict[str, Task] = field(default_factory=dict)
    _plans: dict[str, Plan] = field(default_factory=dict)

    @cached_property
    def store(self) -> TrackingStore:
        """The MLflow store, opened at first use."""
        return TrackingStore.open()

    def plan(self, request: Request) -> Plan:
        """Validate `request` and return its stage graph. No stage runs."""
        request_key = repr(request)
        if request_key not in self._plans:
            self._load_plugins(request.plugin or ())
            self._plans[request_key] = self._create_plan(request)
        return self._plans[request_key]

    def execute(self, goals: Sequence[Stage], device: str) -> StageResults:
        """Compute `goals` and their dependencies on `device`, or take them from the cache."""
        return Executor(self.cache, device, self.listener).execute(goals)

    def _load_plugins(self, plugin_files: Sequence[Path]) -> None:
        """Load `plugin_files`. Before the first plan, also reload the plugins that were edited since their import."""
        is_first_plan = not self._plans
        if is_first_plan:
            packages = [get_top_level_package(entry_point.module) for entry_point in entry_points(group=PROJECT)]
            if unload_edited_modules(packages):
                self.plugin_registry = PluginRegistry.discover()
        self.plugin_registry.add_files(plugin_files)
        if is_first_plan and plugin_files:
            unload_edited_modules()  # a file may have replaced the module of another file of the same name

    def _create_plan(self, request: Request) -> Plan:
        """Validate in order of cost: options, then directories, then files."""
        is_demo = not request.task and not any(getattr(request, role) for role in ALL_ROLES)
        if is_demo and not request.preset:
            request = request.model_copy(update={"preset": "quick"})
        resolver = Resolver(request, self.plugin_registry)
        stack = resolver.resolve_stack()
        if is_demo:
            from balgap.datasets.synthetic.demo import get_demo_task_directory

            request = request.model_copy(update={"task": get_demo_task_directory()})
        layout = find_layout(request)
        if not layout.seeds and not request.post:
            stack = replace(stack, post=None)  # the default postprocessor compares with seed images
        validate_roles(stack, request, layout)
        task = add_feedback(self._load_task(layout, request), layout, request)
        validate_task(stack, task)
        stack = match_checkpoint_classes(stack, task.classes)
        stack = resolver.scale_scene_count(stack, len(task.classes))
        device_signature = get_device_signature(select_device(request.device))
        return Plan(task, stack, request.seed or 0, device_signature, min_object_size=request.min_object_size)

    def _load_task(self, layout: Layout, request: Request) -> Task:
        """Load the task of `layout`, once per session for the same format options and `transductive`."""
        transductive = bool(request.transductive)
        format_options = {key: value for key, value in request.set.items() if key.startswith("format.")}
        task_key = repr((layout, transductive, format_options))
        if task_key not in self._tasks:
            self._tasks[task_key] = load_task(
                layout, self.plugin_registry, transductive=transductive, format_options=format_options
            )
        return self._tasks[task_key]


def check_options_used(request: Request, plans: Iterable[Plan]) -> None:
    """Raise if a `--set` flag of `request` configures a plugin that none of `plans` uses."""
    validate_options_used(request, (plan.stack for plan in plans))
