import pytest

from balgap_plugins.detectors import MmdetOptions
from helpers import write_file


@pytest.mark.parametrize("source_name", ["custom_layers.py", "custom_layers/necks.py"])
def test_fingerprint_covers_source_of_custom_imports(tmp_path, monkeypatch, source_name):
    source_path = write_file(tmp_path / source_name, "WIDTH = 1")
    config = write_file(tmp_path / "config.py", "model = dict()\ncustom_imports = dict(imports=['custom_layers'])")
    monkeypatch.syspath_prepend(tmp_path)
    options = MmdetOptions(config=config)
    original_fingerprint = options.fingerprint()
    assert options.fingerprint() == original_fingerprint
    write_file(source_path, "WIDTH = 2")
    assert options.fingerprint() != original_fingerprint
