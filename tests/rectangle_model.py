"""A saved model of `plugin_files/rectangle_detector.py`, and images whose detections are known."""

import io

import av
import numpy as np
from PIL import Image

from balgap.models.model_spec import ModelSpec, save_weights
from balgap.models.postprocessing import POSTPROCESSOR_WEIGHTS_FILE, PostprocessorSpec
from balgap.models.serialization import ModelMetadata, SavedModel
from balgap_registry.plugin_registry import ConfiguredPlugin, PluginRegistry
from helpers import PLUGIN_FILES

PLUGIN_FILE = PLUGIN_FILES / "rectangle_detector.py"
CLASSES = ("red", "grün")
RED_BOX, GREEN_BOX = (16, 16, 48, 48), (80, 32, 112, 80)
INSET = np.array([2, 2, -2, -2])
"""What the postprocessor adds to a box."""


def write_model(directory, post="inset", **metadata_values):
    plugin_registry = PluginRegistry.discover([PLUGIN_FILE])
    plugins = plugin_registry.find("detector", "rectangle"), plugin_registry.find("post", post)
    detector, postprocessor = (ConfiguredPlugin(plugin, plugin.spec.options()) for plugin in plugins)
    model_spec = ModelSpec(detector, len(CLASSES))
    metadata = ModelMetadata.from_specs(CLASSES, model_spec, postprocessor)
    values = {"threshold": 0.5, "fast_threshold": 0.6} | metadata_values
    SavedModel.write(directory, metadata.model_copy(update=values), [])
    save_weights(model_spec.build(), directory)
    save_weights(PostprocessorSpec(postprocessor, len(CLASSES)).build(), directory, POSTPROCESSOR_WEIGHTS_FILE)
    return directory


def create_image(red_box=RED_BOX, green_box=GREEN_BOX, size=(128, 96)):
    """Return a black image with a red rectangle of score 0.9 and a green one of score 0.8. None leaves one out."""
    image = np.zeros((size[1], size[0], 3), np.uint8)
    for channel, (box, value) in enumerate([(red_box, 230), (green_box, 204)]):
        if box is not None:
            left, top, right, bottom = box
            image[top:bottom, left:right, channel] = value
    return image


def encode_png(image):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "png")
    return buffer.getvalue()


def encode_video(images, container_format):
    """Return the bytes of a 25 fps video of 128x96 `images`."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format=container_format) as container:
        stream = container.add_stream("mpeg4", 25, width=128, height=96, bit_rate=10**7)
        for frame in [*(av.VideoFrame.from_ndarray(image, "rgb24") for image in images), None]:
            container.mux(stream.encode(frame))
    return buffer.getvalue()
