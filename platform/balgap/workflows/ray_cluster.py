"""Computes stages on Ray workers, which share the cache directory with the driver."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, override

from balgap.config.request import Request
from balgap.engine.cache import Cache
from balgap.engine.devices import get_device_signature, select_device
from balgap.engine.executor import Executor, StageResults
from balgap.engine.stage import Stage, sort_topologically
from balgap.pipeline.graph import Plan
from balgap.workflows.session import Session
from balgap_registry.errors import BalgapError
from balgap_registry.plugin_registry import PluginRegistry

LOCAL_WORKER_COUNT = 2
GPU_FRACTION_PER_STAGE = 0.5
MAX_RETRIES = 3
"""Number of retries after a worker process dies. The stage resumes from its last checkpoint."""


@dataclass(kw_only=True)
class ClusterSession(Session):
    """A session that plans for the workers' device and computes every missing stage on them."""

    ray: Any
    """The `ray` module, connected to a cluster."""
    plugin_files: Sequence[Path]
    _worker_signatures: dict[str, str] = field(default_factory=dict)

    @override
    def plan(self, request: Request) -> Plan:
        driver_plan = super().plan(request.model_copy(update={"device": "cpu"}))
        return replace(driver_plan, device_signature=self._get_worker_signature(request.device or "auto"))

    @override
    def execute(self, goals: Sequence[Stage], device: str) -> StageResults:
        with self.cache.pin(stage.key for stage in sort_topologically(goals)):
            errors = self.compute_stages(goals)
            if errors:
                raise errors[0]
            return super().execute(goals, device)

    def compute_stages(self, goals: Sequence[Stage]) -> list[Exception]:
        """Fill the cache with `goals` and their inputs, in parallel, and return the errors of the stages that fail."""
        stages = sort_topologically(goals)
        futures: dict[str, Any] = {}
        for stage in stages:
            if not stage.evict_first:
                self._submit_stage(stage, futures)
        return self._wait_for_stages({futures[stage.key]: stage for stage in stages if stage.key in futures})

    def _submit_stage(self, stage: Stage, futures: dict[str, Any]) -> None:
        """Submit an uncached stage after its uncached inputs, and add their futures to `futures` by stage key."""
        import torch

        if stage.key in futures or self.cache.has_entry(stage.key):
            return
        for input_stage in stage.required_inputs:  # the worker computes the optional inputs that it selects
            self._submit_stage(input_stage, futures)
        dependencies = [futures[input_stage.key] for input_stage in stage.inputs if input_stage.key in futures]
        # A stage without a device signature reserves no GPU, so it may be scheduled on a node that has none.
        device = stage.device_signature.partition(" ")[0] or "cpu"
        remote_function = self._create_remote_function(_compute_stage, uses_gpu=device == "cuda")
        serialized_stage = self.ray.cloudpickle.dumps(stage)
        futures[stage.key] = remote_function.remote(
            self.cache, device, torch.get_num_threads(), self.plugin_files, serialized_stage, *dependencies
        )

    def _wait_for_stages(self, stages_by_future: Mapping[Any, Stage]) -> list[Exception]:
        """Report each stage as it finishes, and return the errors of those that fail."""
        errors = []
        pending_futures = list(stages_by_future)
        while pending_futures:
            (future,), pending_futures = self.ray.wait(pending_futures)
            try:
                self.listener.on_finish(stages_by_future[future].name, self._get_result(future), cached=False)
            except (BalgapError, self.ray.exceptions.RayError) as error:
                errors.append(error)
        return errors

    def _get_worker_signature(self, requested_device: str) -> str:
        """Return the device and precision that a worker chooses for `requested_device`."""
        if requested_device not in self._worker_signatures:
            has_gpu = self.ray.cluster_resources().get("GPU", 0) > 0
            uses_gpu = has_gpu and requested_device in ("auto", "cuda")
            remote_function = self._create_remote_function(_detect_device_signature, uses_gpu=uses_gpu)
            self._worker_signatures[requested_device] = self._get_result(remote_function.remote(requested_device))
        return self._worker_signatures[requested_device]

    def _create_remote_function(self, function: object, *, uses_gpu: bool) -> Any:
        gpu_fraction = GPU_FRACTION_PER_STAGE if uses_gpu else 0
        return self.ray.remote(max_retries=MAX_RETRIES)(function).options(num_gpus=gpu_fraction)

    def _get_result(self, future: Any) -> Any:
        """Wait for a future. A worker's `BalgapError` is raised without the remote traceback in its message."""
        try:
            return self.ray.get(future)
        except self.ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, BalgapError):
                raise error.cause from None
            raise


@contextmanager
def connect_to_cluster(session: Session, address: str, plugin_files: Sequence[Path]) -> Iterator[ClusterSession]:
    """Yield a copy of `session` that computes on the Ray cluster at `address`. "local" starts one on loopback."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
    # Workers that share cores must sleep instead of spinning while they wait.
    options: dict[str, object] = {"runtime_env": {"env_vars": {"OMP_WAIT_POLICY": "PASSIVE"}}}
    if address == "local":
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Keeps Ray on loopback, on every system.
        options |= {"num_cpus": LOCAL_WORKER_COUNT, "include_dashboard": False, "object_store_memory": 10**8}
    ray = _import_ray()
    try:
        ray.init(address, logging_level="ERROR", **options)
    except (ConnectionError, ValueError) as error:
        raise BalgapError(f"--ray {address}: cannot connect to a Ray cluster: {error}") from error
    try:
        absolute_files = [path.resolve() for path in plugin_files]
        yield ClusterSession(
            session.plugin_registry, session.listener, session.cache, ray=ray, plugin_files=absolute_files
        )
    finally:
        ray.shutdown()


def _import_ray() -> Any:
    try:
        import ray
    except ImportError as error:
        raise BalgapError("--ray needs Ray. Install balgap with its `ray` extra.") from error
    return ray


def _detect_device_signature(requested_device: str) -> str:
    return get_device_signature(select_device(requested_device))


def _compute_stage(
    cache: Cache,
    device: str,
    thread_count: int,
    plugin_files: Sequence[Path],
    serialized_stage: bytes,
    *dependencies: float,
) -> float:
    """Compute one stage on a worker, once Ray has resolved `dependencies`, and return its duration in seconds."""
    import torch
    from ray import cloudpickle

    torch.set_num_threads(thread_count)  # The summation order, and so the score, depends on it.
    PluginRegistry().add_files(plugin_files)  # The stage may refer to classes in these files.
    stage = cloudpickle.loads(serialized_stage)
    return Executor(cache, device).ensure_computed(stage).seconds
