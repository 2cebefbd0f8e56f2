"""`balgap masks`: writes each seed image's mask as a file that a user can correct."""

from collections import Counter
from pathlib import Path

import numpy as np

from balgap.config.request import Request
from balgap.datasets.seed_masks import draw_mask_grid, load_seed_mask
from balgap.imaging.io import write_image
from balgap.imaging.masks import write_mask
from balgap.imaging.transforms import resize
from balgap.storage.outputs import open_output_directory
from balgap.workflows.result_types import MaskResult
from balgap.workflows.session import Session, check_options_used
from balgap_registry.errors import BalgapError

CONTACT_SHEET_NAME = "masks.jpg"


def write_masks(session: Session, request: Request, output_directory: Path) -> MaskResult:
    """Write `<class>/<stem>.png` for each seed image, at its full size, and a contact sheet of all masks.

    A rejected prediction is on the sheet and in the notes, but gets no file, which would count as a provided mask.
    """
    plan = session.plan(request)
    check_options_used(request, [plan])
    seed_images = plan.task.seeds
    if not seed_images:
        raise BalgapError("There are no seed images to mask. Pass --seeds DIR.")
    mask_names = [f"{plan.task.classes[seed.label]}/{seed.image_file.path.stem}.png" for seed in seed_images]
    for mask_name, count in Counter(mask_names).items():
        if count > 1:
            raise BalgapError(f"{count} seed images would have the mask {mask_name}. Give them different names.")

    rejection_notes = []
    with open_output_directory(
        output_directory,
        "masks",
        expected_names=[*mask_names, CONTACT_SHEET_NAME],
        input_paths=[seed_image.image_file.path for seed_image in seed_images],
        share_subdirectories=True,
    ) as directory:
        prediction_directory = None
        if plan.masks:
            prediction_directory = session.execute([plan.masks], plan.device).read(plan.masks)
        for seed_image, mask_name in zip(seed_images, mask_names, strict=True):
            mask, rejection_reason = load_seed_mask(seed_image, prediction_directory)
            if rejection_reason:
                rejection_notes.append(f"{seed_image.name} has no mask, since the predicted one {rejection_reason}.")
                continue
            full_size_mask = (
                resize(mask * np.uint8(255), seed_image.image_file.width, seed_image.image_file.height) > 127
            )
            (directory / mask_name).parent.mkdir(exist_ok=True)
            write_mask(directory / mask_name, full_size_mask)
        write_image(
            directory / CONTACT_SHEET_NAME, draw_mask_grid(seed_images, prediction_directory, plan.task.classes)
        )
    return {
        "masks": len(seed_images) - len(rejection_notes),
        "sheet": str(output_directory / CONTACT_SHEET_NAME),
        "notes": [*plan.task.notes, *rejection_notes],
    }
