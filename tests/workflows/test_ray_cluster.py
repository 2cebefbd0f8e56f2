"""Scheduling on a GPU cluster, against a mock of Ray that records each task instead of running it."""

import sys
from types import SimpleNamespace

import pytest

WORKER_SIGNATURE = "cuda bfloat16"


class MockRayError(Exception):
    cause = None


class MockRay:
    exceptions = SimpleNamespace(RayError=MockRayError, RayTaskError=MockRayError)
    cloudpickle = SimpleNamespace(dumps=lambda stage: stage)

    def __init__(self):
        self.submissions = {}

    def init(self, address, **options): ...

    def shutdown(self): ...

    def cluster_resources(self):
        return {"CPU": 8, "GPU": 1}

    def remote(self, **options):
        def set_options(num_gpus):
            return SimpleNamespace(remote=lambda *arguments: self.submit(num_gpus, arguments))

        return lambda function: SimpleNamespace(options=set_options)

    def submit(self, gpu_fraction, arguments):
        if len(arguments) == 1:
            return WORKER_SIGNATURE if gpu_fraction else "cpu float32"
        device, stage = arguments[1], arguments[4]
        self.submissions[stage.name] = (device, gpu_fraction > 0)
        return MockRayError(f"{stage.name} failed on the worker")

    def wait(self, futures):
        return futures[:1], futures[1:]

    def get(self, future):
        if isinstance(future, Exception):
            raise future
        return future


@pytest.fixture
def mock_ray(isolated_home, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", MockRay())
    return sys.modules["ray"]


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_worker_device_decides_gpu_resources(device, mock_ray, balgap, smoke_arguments):
    arguments = ["sweep", *smoke_arguments, "--mask", "sam2", "--device", device, "--ray", "mock", "--json"]
    reply = balgap.call(*arguments)
    assert mock_ray.submissions["train"] == ("cuda", True)
    assert mock_ray.submissions["masks of class tin"] == ("cuda", True)
    assert mock_ray.submissions["paste"] == ("cpu", False)
    # The driver lacks the device, so a failed stage is reported instead of being computed there.
    assert reply.exit_code == 1
    assert "failed on the worker" in reply.stdout
