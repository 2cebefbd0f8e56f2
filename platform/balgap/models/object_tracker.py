"""Follows detections through the frames of a video with ByteTrack, from the `trackers` package."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from balgap.structures import Detections
from balgap.structures.detections import NO_TRACK_ID
from balgap_registry.extras import require_extra

MIN_ASSOCIATION_SCORE = 0.1
"""A detection from this score up to the threshold continues a track, but starts none."""


class ObjectTracker:
    """The tracks of one video. Association ignores classes, so a misclassified frame does not start a new track."""

    def __init__(self, threshold: float) -> None:
        check_tracker_installed()
        from trackers import ByteTrackTracker

        self._threshold = threshold
        self._tracker = ByteTrackTracker(track_activation_threshold=threshold, high_conf_det_threshold=threshold)
        self._score_sums: defaultdict[int, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._track_names: dict[int, str] = {}
        self.min_input_score = min(threshold, MIN_ASSOCIATION_SCORE)
        """The minimum score of the detections that `assign_ids` should receive."""
        self.counts: Counter[str] = Counter()
        """The number of tracks so far by class name. A track's class is the one with the highest sum of scores."""

    def assign_ids(self, detections: Detections) -> Detections:
        """Advance by one frame, and return the detections with a score of at least the threshold, with `track_ids`."""
        tracker_input = replace(detections, masks=None).to_supervision()
        tracker_input.data["row"] = np.arange(len(detections))
        tracker_output = self._tracker.update(tracker_input)
        track_ids = np.full(len(detections), NO_TRACK_ID, np.int64)
        if len(tracker_output):
            track_ids[tracker_output.data["row"]] = tracker_output.tracker_id
        tracked = replace(detections, track_ids=track_ids)[detections.scores >= self._threshold]
        self._update_counts(tracked)
        return tracked

    def _update_counts(self, detections: Detections) -> None:
        assert detections.track_ids is not None
        columns = (detections.track_ids.tolist(), detections.names, detections.scores.tolist())
        for track_id, name, score in zip(*columns, strict=True):
            if track_id == NO_TRACK_ID:
                continue
            score_sums = self._score_sums[track_id]
            score_sums[name] += score
            if track_id in self._track_names:
                self.counts -= Counter([self._track_names[track_id]])
            self._track_names[track_id] = max(score_sums, key=score_sums.__getitem__)
            self.counts[self._track_names[track_id]] += 1


def check_tracker_installed() -> None:
    """Raise a `BalgapError` that names the extra to install, if the tracker's package is missing."""
    require_extra("trackers", extra="track", feature="--track")
