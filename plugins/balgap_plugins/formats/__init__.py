"""Readers and writers of labelled datasets."""

from typing import Literal

from balgap import Options, PluginSpec, hookimpl


class BopOptions(Options):
    boxes: Literal["visible", "amodal"] = "visible"
    """The box of an object's visible pixels, or of its whole silhouette, which BOP's own evaluation defaults to."""


@hookimpl
def balgap_formats() -> list[PluginSpec]:
    write = frozenset({"write"})
    return [
        PluginSpec("format", "coco", "COCO JSON", f"{__name__}.coco:CocoFormat", provides=write),
        PluginSpec(
            "format", "voc", "Pascal VOC XML, also of GMU Kitchens", f"{__name__}.voc:VocFormat", provides=write
        ),
        PluginSpec("format", "yolo", "YOLO text: boxes or polygons", f"{__name__}.yolo:YoloFormat", provides=write),
        PluginSpec("format", "labelme", "LabelMe JSON", f"{__name__}.labelme:LabelMeFormat"),
        PluginSpec("format", "cvat", "CVAT XML, for images or video", f"{__name__}.cvat:CvatFormat"),
        PluginSpec("format", "label-studio", "Label Studio JSON", f"{__name__}.label_studio:LabelStudioFormat"),
        PluginSpec("format", "bop", "BOP scenes", f"{__name__}.bop:BopFormat", BopOptions),
        PluginSpec("format", "active-vision", "Active Vision scenes", f"{__name__}.active_vision:ActiveVisionFormat"),
    ]
