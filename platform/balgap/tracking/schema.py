"""The names under which a run is stored in MLflow and in `result.json`. Stored runs depend on every value here."""

from typing import Final

RUN_FORMAT_VERSION: Final = 1
EXPERIMENT_NAME: Final = "balgap"

RESULT_FILE_NAME: Final = "result.json"
MODEL_DIRECTORY_NAME: Final = "model"
VISUALIZATION_DIRECTORY_NAME: Final = "pictures"
GAP_DIRECTORY_NAME: Final = "gaps"
CONFIG_FILE_NAME: Final = "run-config.toml"
INPUTS_FILE_NAME: Final = "inputs.json"

HEADLINE_METRICS: Final = ("map50", "map", "voc_map50", "h_fg", "h_bg", "h_gap", "seconds")
SECONDARY_METRICS: Final = ("mask_map50", "mask_map", "precision", "recall", "threshold")

FORMAT_TAG: Final = "balgap.format"
"""`RUN_FORMAT_VERSION` at the time of the run."""
RUN_KEY_TAG: Final = "balgap.run"
"""Equal for runs that compute the same stages."""
TASK_ID_TAG: Final = "balgap.task"
STACK_ID_TAG: Final = "balgap.stack"
"""Equal for runs that differ only in their random seed."""
NAME_TAG: Final = "balgap.name"
TARGET_DATA_TAG: Final = "balgap.saw"
"""The kinds of target-domain data that the run used, separated by commas."""
TRANSDUCTIVE_TAG: Final = "balgap.transductive"
SYNTHETIC_TAG: Final = "balgap.synthetic"
ERROR_TAG: Final = "balgap.error"
NOTE_TAG: Final = "mlflow.note.content"
TEST_SET_TAG: Final = "balgap.test"
"""Equal for runs with the same classes and labelled test images. Absent without test images, and in early runs."""
MASK_SOURCE_TAG: Final = "balgap.masks"
"""Where the seed images' masks came from: "given", a predictor's name, both joined by "+", or "none"."""
RERUN_TAG: Final = "balgap.rerun_of"
"""The id of the run that `balgap rerun` repeated."""

DATA_PARAM_PREFIX: Final = "data."
"""Starts the parameter that has the item count and digest of a role, such as `data.masks`."""
ABSENT_DATA: Final = "none"
"""The value of that parameter for an empty role."""
