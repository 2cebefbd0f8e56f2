"""Serializes an mmdet config file, and adapts its model to a task."""

import ast
import hashlib
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from balgap import BalgapError


def read_config(path: Path) -> str:
    """Return the config's `model` and custom imports, with its base configs merged in, as a Python literal."""
    from mmengine.config import Config

    try:
        config = Config.fromfile(path, import_custom_modules=False).to_dict()
        imports = config.get("custom_imports", {}).get("imports", [])
        text = repr({"model": config["model"], "imports": imports})
        ast.literal_eval(text)
    except Exception as error:  # a config is a program, and can raise anything
        raise BalgapError(f"Cannot read {path} as an mmdet config of plain values: {error!r}") from error
    return text


def compute_config_fingerprint(path: Path) -> str:
    """Return the config's text, followed by a digest of the source of each package that `custom_imports` names."""
    text = read_config(path)
    digest = hashlib.sha256()
    for package in sorted({module.partition(".")[0] for module in ast.literal_eval(text)["imports"]}):
        spec = find_spec(package)
        if spec is None:
            continue  # building the model reports the missing module
        directories = spec.submodule_search_locations or ()
        source_paths = sorted(source for directory in directories for source in Path(directory).rglob("*.py"))
        for source_path in source_paths or ([Path(spec.origin)] if spec.has_location and spec.origin else []):
            digest.update(source_path.read_bytes())
    return text + digest.hexdigest()


def adapt_config(node: object, class_count: int) -> object:
    """Return a copy of a model config for `class_count` classes, with no mask head, SyncBN or weight download."""
    if isinstance(node, list | tuple):
        return type(node)(adapt_config(item, class_count) for item in node)
    if not isinstance(node, dict):
        return node
    dropped_keys = {"mask_head", "mask_roi_extractor", "pretrained"}
    if get_pretrained_uri(node):
        dropped_keys.add("init_cfg")
    result = {key: adapt_config(value, class_count) for key, value in node.items() if key not in dropped_keys}
    if "num_classes" in result and result.get("type") != "RPNHead":
        result["num_classes"] = class_count
    if result.get("type") == "SyncBN":
        result["type"] = "BN"
    if result.get("type") == "RoIAlign":
        result["use_torchvision"] = True
    return result


def get_pretrained_uri(module_config: Mapping[str, object]) -> str | None:
    """Return the URI of the pretrained weights that a module's `init_cfg` names, if any."""
    match module_config:
        case {"init_cfg": {"type": "Pretrained", "checkpoint": str(uri)}}:
            return uri
    return None
