"""`cache prune` on extracted inputs."""

import shutil

from balgap.datasets.archives import resolve_input_path
from helpers import write_file


def test_prune_deletes_extracted_inputs_beyond_the_budget(balgap, isolated_home):
    path = write_file(isolated_home / "inputs" / ("a" * 24) / "export" / "image.jpg", bytes(1000))
    assert balgap.json("cache", "info")["stages"] == {"extracted inputs": 1000}
    assert balgap.json("cache", "prune", "--keep", 1) == {"bytes": 1000}
    assert balgap.json("cache", "prune") == {"bytes": 0}
    assert not path.parents[1].exists()


def test_prune_keeps_inputs_of_a_running_process(balgap, isolated_home, tmp_path):
    write_file(tmp_path / "export" / "image.jpg", bytes(1000))
    shutil.make_archive(tmp_path / "archive", "zip", tmp_path / "export")
    directory = resolve_input_path(tmp_path / "archive.zip")
    assert balgap.json("cache", "prune") == {"bytes": 1000}
    assert (directory / "image.jpg").exists()
