"""A task of coloured rectangles, and a model whose scores those colours set."""

import json
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Thread

import numpy as np
from safetensors.numpy import save_file

from balgap.config.request import Request
from balgap.review.server import ReviewServer
from balgap.workflows.review_inputs import open_review_inputs
from balgap.workflows.session import Session
from helpers import PLUGIN_FILES, write_file

CLASSES = ["coffee", "tea <img src=x onerror=alert(1)>"]
IMAGE_SIZE = (200, 120)
LEFT_BOX, RIGHT_BOX = (20, 30, 70, 90), (120, 20, 180, 80)
UNDETECTED_COLOUR = (0, 90, 250)


def draw_rectangles(*rectangles):
    """Return a black image with a rectangle for each (xyxy box, RGB colour)."""
    image = np.zeros((*IMAGE_SIZE[::-1], 3), np.uint8)
    for (left, top, right, bottom), colour in rectangles:
        image[top:bottom, left:right] = colour
    return image


@dataclass
class ReviewTask:
    """Each target image has one candidate of class 0 in LEFT_BOX, and an undetected object in RIGHT_BOX.

    The seed image `coffee/two.png` shows a second rectangle, so its predicted mask is wrong.
    """

    directory: Path
    model_directory: Path

    @classmethod
    def create(cls, root):
        directory, model_directory = root / "task", root / "model"
        for index in range(5):
            colour = (100 + 30 * index, 20, 10 + 50 * index)
            image = draw_rectangles((LEFT_BOX, colour), (RIGHT_BOX, UNDETECTED_COLOUR))
            write_file(directory / "target" / "day 1" / f"{index}.png", image)
        for label, name in enumerate(CLASSES):
            write_file(directory / "seeds" / name / "one.png", draw_rectangles((LEFT_BOX, (200, 20 + 200 * label, 20))))
        image = draw_rectangles((LEFT_BOX, (200, 20, 20)), (RIGHT_BOX, UNDETECTED_COLOUR))
        write_file(directory / "seeds" / "coffee" / "two.png", image)
        detector = {"name": "rectangles", "package": "review_stubs.py", "version": "file", "options": {}}
        metadata = {"format": 2, "classes": CLASSES, "threshold": 0.5, "detector": detector}
        write_file(model_directory / "model.json", metadata)
        save_file({"placeholder": np.zeros(1, np.float32)}, model_directory / "weights.safetensors")
        return cls(directory, model_directory)

    def create_request(self, **flags):
        defaults = {"task": self.directory, "plugin": [PLUGIN_FILES / "review_stubs.py"]}
        return Request.from_mapping(defaults | {"set": {"masks.predictor": "rectangles"}} | flags)

    def list_arguments(self):
        """Return the command line that reviews the task."""
        plugin_arguments = ["--plugin", PLUGIN_FILES / "review_stubs.py", "--mask", "rectangles"]
        return ["review", self.model_directory, "--task", self.directory, *plugin_arguments]

    def read_feedback(self):
        return json.loads((self.directory / "feedback.json").read_bytes())

    @contextmanager
    def serve(self):
        """Serve the review page from a thread, and yield the server."""
        session = Session()
        inputs = open_review_inputs(session, str(self.model_directory), self.create_request(), trust=False)
        server = ReviewServer(session, inputs)
        thread = Thread(target=server.serve)
        thread.start()
        try:
            yield server
        finally:
            server.stop()
            thread.join()
