"""Cache entries: reuse, eviction and recovery from corruption."""

import errno
import os
from dataclasses import dataclass

import pytest

from balgap import BalgapError
from balgap.engine.cache import Cache
from balgap.engine.executor import Executor
from balgap.engine.stage import Stage
from helpers import write_file


@dataclass(frozen=True, kw_only=True)
class WriteBytes(Stage[bytes]):
    name: str = "write"
    size: int = 0
    dependencies: object = None

    def run(self, output_directory, inputs, ctx):
        (output_directory / "data").write_bytes(bytes(self.size))
        ctx.note("written")

    def read_output(self, directory, record):
        return (directory / "data").read_bytes()


class WriteFeatures(WriteBytes):
    evict_first = True


class FillDisk(WriteBytes):
    def run(self, output_directory, inputs, ctx):
        (output_directory / "half").write_bytes(b"x")
        raise OSError(errno.ENOSPC, "No space left on device")


class DoubleInput(WriteBytes):
    def run(self, output_directory, inputs, ctx):
        (output_directory / "data").write_bytes(2 * inputs.read(self.dependencies["nested"][0]))


class SelectBySize(WriteBytes):
    """Copies the optional input whose index is the size of the required one."""

    @property
    def optional_inputs(self):
        return self.dependencies["optional"]

    def select_optional_inputs(self, inputs):
        return [self.optional_inputs[len(inputs.read(self.dependencies["index"]))]]

    def run(self, output_directory, inputs, ctx):
        (output_directory / "data").write_bytes(inputs.read(*self.select_optional_inputs(inputs)))


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache", 10_000)


def test_cache_hit_returns_the_record_of_the_computation(cache):
    first, second = Executor(cache), Executor(cache)
    assert first.ensure_computed(WriteBytes(size=5)) == second.ensure_computed(WriteBytes(size=5))
    assert (len(first.computed_keys), second.computed_keys) == (1, [])
    assert second.ensure_computed(WriteBytes(size=5)).notes == ["written"]


@pytest.mark.parametrize("index", [0, 1])
def test_only_the_selected_optional_input_is_computed(cache, index):
    optional_inputs = [WriteFeatures(size=10), WriteFeatures(size=20)]
    stage = SelectBySize(dependencies={"index": WriteBytes(size=index), "optional": optional_inputs})
    assert Executor(cache).execute([stage]).read(stage) == bytes(optional_inputs[index].size)
    assert [cache.has_entry(item.key) for item in optional_inputs] == [index == 0, index == 1]


def test_stage_nested_in_a_field_is_computed_and_readable(cache):
    stage = DoubleInput(dependencies={"nested": [WriteBytes(size=3)]})
    assert Executor(cache).execute([stage]).read(stage) == bytes(6)


def test_key_depends_on_file_content_and_not_on_path(tmp_path):
    paths = [write_file(tmp_path / name, text) for name, text in (("a", "one"), ("b", "one"), ("c", "two"))]
    keys = [WriteBytes(dependencies=path).key for path in paths]
    assert keys[0] == keys[1] != keys[2]


def test_key_depends_on_file_names_inside_a_directory(tmp_path):
    paths = [write_file(tmp_path / name, "text") for name in ("a/cola.txt", "b/cola.txt", "c/milk.txt")]
    keys = [WriteBytes(dependencies=path.parent).key for path in paths]
    assert keys[0] == keys[1] != keys[2]


def test_eviction_removes_features_then_the_oldest_and_keeps_pinned_entries(cache):
    stages = (WriteBytes(size=1000), WriteBytes(size=1001), WriteBytes(size=1002), WriteFeatures(size=1003))
    for timestamp, stage in enumerate(stages):
        Executor(cache).ensure_computed(stage)
        os.utime(cache.get_directory(stage.key), (timestamp, timestamp))
    with cache.pin([stages[0].key]):
        for max_bytes, expected_sizes in ((3500, [1000, 1001, 1002]), (2500, [1000, 1002]), (0, [1000])):
            cache.shrink(max_bytes)
            assert [stage.size for stage in stages if cache.has_entry(stage.key)] == expected_sizes


def test_full_disk_is_reported_and_leaves_the_cache_usable(cache):
    with pytest.raises(BalgapError, match="filled up during large") as raised:
        Executor(cache).ensure_computed(FillDisk(name="large", dependencies=WriteBytes(size=5)))
    assert raised.value.__cause__.errno == errno.ENOSPC
    assert list(cache.list_entries()) == [WriteBytes(size=5).key]
    assert Executor(cache).ensure_computed(WriteBytes(size=6)).bytes == 6


@pytest.mark.parametrize(
    ("relative_path", "content"),
    [("{}/data", b"x"), ("{}/data", None), ("{}.json", b""), ("{}.json", b"\xff{"), ("{}.json", None)],
)
def test_entry_with_a_corrupt_or_deleted_file_is_recomputed(cache, relative_path, content):
    stage = WriteBytes(size=5)
    Executor(cache).ensure_computed(stage)
    path = cache.root / relative_path.format(stage.key)
    path.unlink()
    if content is not None:
        path.write_bytes(content)
    results = Executor(cache).execute([stage])
    assert not results[stage.key].cached
    assert results.read(stage) == bytes(5)


@pytest.mark.parametrize("limit", ["ten", "inf", "nan", "-1"])
def test_invalid_cache_limit_is_rejected(balgap, monkeypatch, limit):
    monkeypatch.setenv("BALGAP_CACHE_GB", limit)
    assert "BALGAP_CACHE_GB" in balgap.error("cache", "info")
