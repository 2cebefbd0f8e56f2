"""The JSON form of predictions, which `detections.json`, a stream's lines and the server's responses share."""

from balgap.datasets.coco_results import DetectionEntry, iterate_entries
from balgap.structures import Detections
from balgap.structures.detections import NO_TRACK_ID


def create_entries(detections: Detections) -> list[DetectionEntry]:
    """Return a COCO result, without the keys that identify the image, for each detection from `Model.predict`.

    A tracked detection also has `track_id`, which is null until its track is confirmed.
    """
    classes = detections.class_names
    assert classes is not None
    category_ids = {name: index + 1 for index, name in enumerate(classes)}
    entries = list(iterate_entries(detections, category_ids, classes))
    if detections.track_ids is not None:
        for entry, track_id in zip(entries, detections.track_ids.tolist(), strict=True):
            entry["track_id"] = None if track_id == NO_TRACK_ID else track_id
    return entries
