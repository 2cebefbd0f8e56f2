from types import SimpleNamespace

import numpy as np

from balgap.datasets.task import ImageFile
from balgap.models.predictor import DetectorPredictor
from balgap.pipeline.stages.detect import detect_files
from helpers import write_file
from plugin_files.blob_detector import BlobDetector, BlobOptions


class BatchBlobDetector(BlobDetector):
    batch_sizes = ()

    def predict_batch(self, images):
        self.batch_sizes += (len(images),)
        return [self.predict(image) for image in images]


def test_files_reach_a_gpu_detector_in_batches_and_keep_their_order(tmp_path):
    files = []
    for index in range(11):
        image = np.zeros((40, 60, 3), np.uint8)
        image[10:30, index : index + 20, 0] = 255
        files.append(ImageFile(write_file(tmp_path / f"{index}.png", image), "", 60, 40))
    detector = BatchBlobDetector(BlobOptions(), 2)
    detections = detect_files(DetectorPredictor(detector), files, None, SimpleNamespace(device="cuda", steps=range))
    assert detector.batch_sizes == (8, 3)
    assert [item.boxes.tolist() for item in detections] == [[[index, 10, index + 20, 30]] for index in range(11)]
