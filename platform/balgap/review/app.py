"""The HTTP interface of the review page."""

from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, FastAPI, HTTPException, Query, Request
from fastapi.responses import JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel

from balgap.datasets.feedback import Answer, FeedbackEntry, Source
from balgap.imaging.geometry import mask_box
from balgap.imaging.io import image_size
from balgap.review.access import AccessMiddleware, AccessTokens
from balgap.review.images import encode_jpeg, expand_region
from balgap.review.prompts import Prompt, PromptRunner
from balgap.review.question_queue import QuestionQueue, get_entry_id
from balgap.review.seed_masks import SeedMaskEditor
from balgap.structures import InstanceMasks, get_image_size
from balgap.workflows.candidates import convert_to_bbox, trace_outline
from balgap.workflows.review_inputs import ReviewInputs
from balgap_registry.errors import BalgapError, create_unknown_name_error

STATIC_DIRECTORY = Path(__file__).with_name("static")
QUESTION_CONTEXT = 2.0
"""The side of a question's crop, as a multiple of its box's longer side."""
SEED_IMAGE_CONTEXT = 1.15

type Role = Literal["target", "seeds"]
type JsonObject = dict[str, object]


class AnswerBody(BaseModel):
    """An answer to a pending question."""

    answer: Answer
    class_name: str | None = None


class MissedObjectBody(BaseModel):
    """An object that the user marked on a whole image."""

    prompt: Prompt
    class_name: str


@dataclass
class Review:
    """The parts of a running review, and its page's view of them."""

    inputs: ReviewInputs
    queue: QuestionQueue
    prompt_runner: PromptRunner
    mask_editor: SeedMaskEditor

    def __post_init__(self) -> None:
        self.file_names = list(self.inputs.target_paths)
        self.target_indices = {name: index for index, name in enumerate(self.file_names)}

    def get_image_path(self, role: Role, index: int) -> Path:
        """Return the path of a seed image, or of a target image that is not a test image."""
        seed_images = self.inputs.graph.task.seeds
        if index not in range(len(seed_images if role == "seeds" else self.file_names)):
            raise HTTPException(404, f"`{role}` has no image {index}.")
        if role == "seeds":
            return seed_images[index].image_file.path
        self.queue.finder.check_image(self.file_names[index])
        return self.inputs.target_paths[self.file_names[index]]

    def check_class_name(self, name: str | None) -> None:
        """Raise a `BalgapError` if `name` is given and is not one of the task's classes."""
        classes = self.inputs.graph.task.classes
        if name is not None and name not in classes:
            raise create_unknown_name_error("class", name, classes)

    def describe_state(self) -> JsonObject:
        """Return the next questions, the last answer and the progress."""
        snapshot = self.queue.take_snapshot()
        return {
            "questions": [self._describe_question(question) for question in snapshot.questions],
            "last_answer": _describe_answer(snapshot.answers[-1]) if snapshot.answers else None,
            "answer_counts": Counter(_get_outcome(entry) for entry in snapshot.answers),
            "image_count": len(self.file_names),
            "searched_count": snapshot.searched_count,
            "is_search_complete": snapshot.is_search_complete,
            "skipped_images": snapshot.skipped_images,
            "error": snapshot.error,
        }

    def describe_target_image(self, index: int) -> JsonObject:
        """Return an image's size, its answers and its detections, which are None until the model has run on it."""
        size = image_size(self.get_image_path("target", index))
        file_name = self.file_names[index]
        answers = {entry.key: entry for entry in self.queue.take_snapshot().answers if entry.file_name == file_name}
        candidates = self.queue.request_candidates(file_name)
        detections = [
            {"box": candidate.entry.xyxy, "class_name": candidate.entry.category_name}
            for candidate in candidates or ()
            if candidate.score >= self.inputs.model.threshold and candidate.entry.key not in answers
        ]
        return {
            "index": index,
            "file_name": file_name,
            "size": size,
            "detections": None if candidates is None else detections,
            "answers": [_describe_answer(entry) for entry in answers.values()],
        }

    def describe_task(self) -> JsonObject:
        """Return the classes, and each seed image with its mask as far as that is loaded."""
        task, editor = self.inputs.graph.task, self.mask_editor
        is_loaded = editor.is_loaded  # read first, so that no summary is missing if it is true
        seed_images = []
        for index, seed_image in enumerate(task.seeds):
            summary = editor.summaries.get(index)
            size = (seed_image.image_file.width, seed_image.image_file.height)
            seed_images.append(
                {
                    "index": index,
                    "class_name": task.classes[seed_image.label],
                    "file_name": editor.get_relative_path(seed_image).as_posix(),
                    "size": size,
                    "region": expand_region(summary.box, SEED_IMAGE_CONTEXT, size) if summary and summary.box else None,
                    "mask": asdict(summary) if summary else None,
                }
            )
        return {
            "name": task.name,
            "classes": task.classes,
            "seed_images": seed_images,
            "are_masks_loaded": is_loaded,
            "mask_error": editor.error,
        }

    def _describe_question(self, question: FeedbackEntry) -> JsonObject:
        size = image_size(self.inputs.target_paths[question.file_name])
        return {
            "id": get_entry_id(question),
            "image_index": self.target_indices[question.file_name],
            "file_name": question.file_name,
            "size": size,
            "class_name": question.category_name,
            "box": question.xyxy,
            "region": expand_region(question.xyxy, QUESTION_CONTEXT, size),
            "outline": self.queue.get_outline(question),
        }


def create_app(review: Review, tokens: AccessTokens) -> FastAPI:
    """Return the application, all of whose paths start with the session token."""
    app = FastAPI(openapi_url=None)
    app.add_middleware(AccessMiddleware, tokens=tokens)

    @app.exception_handler(BalgapError)
    def report_error(request: Request, error: BalgapError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 400)

    for router in (_create_answer_router(review), _create_image_router(review)):
        app.include_router(router, prefix=f"/{tokens.session_token}/api")
    app.mount(f"/{tokens.session_token}", StaticFiles(directory=STATIC_DIRECTORY, html=True))
    return app


def _create_answer_router(review: Review) -> APIRouter:
    """Return the routes that read and change the feedback."""
    router = APIRouter()
    router.add_api_route("/state", review.describe_state)
    router.add_api_route("/task", review.describe_task)

    @router.put("/answers/{question_id}")
    def save_answer(question_id: str, body: AnswerBody) -> JsonObject:
        review.check_class_name(body.class_name)
        review.queue.save_answer(question_id, body.answer, body.class_name)
        return review.describe_state()

    @router.delete("/answers/{answer_id}")
    def undo_answer(answer_id: str) -> JsonObject:
        review.queue.undo_answer(answer_id)
        return review.describe_state()

    @router.post("/target/{index}/objects")
    def add_missed_object(index: int, body: MissedObjectBody) -> JsonObject:
        review.check_class_name(body.class_name)
        mask = review.prompt_runner.segment_object(review.get_image_path("target", index), body.prompt)
        entry = FeedbackEntry(
            file_name=review.file_names[index],
            bbox=convert_to_bbox(mask_box(mask)),
            category_name=body.class_name,
            answer=Answer.YES,
            source=Source.MANUAL,
            segmentation=dict(InstanceMasks.from_arrays([mask], get_image_size(mask)).encode_rle(0)),
        )
        review.queue.append_entry(entry)
        return review.describe_state()

    return router


def _create_image_router(review: Review) -> APIRouter:
    """Return the routes that show and segment images."""
    router = APIRouter()

    @router.get("/target/{index}")
    def find_target_image(index: int, step: Annotated[int, Query(ge=-1, le=1)] = 1) -> JsonObject:
        """Describe the first image, from `index` in the direction of `step`, that is readable and no test image."""
        image_count = len(review.file_names)
        for offset in range(image_count):
            try:
                return review.describe_target_image((index + offset * (step or 1)) % image_count)
            except BalgapError:
                continue
        raise BalgapError("Every target image is unreadable or is a test image.")

    @router.get("/{role}/{index}/image")
    def get_image(
        role: Role,
        index: int,
        max_size: Annotated[int, Query(ge=16, le=2048)],
        region: Annotated[list[int] | None, Query(min_length=4, max_length=4)] = None,
    ) -> Response:
        content = encode_jpeg(review.get_image_path(role, index), max_size, region)
        return Response(content, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=3600"})

    @router.post("/{role}/{index}/embedding")
    def embed_image(role: Role, index: int) -> None:
        review.prompt_runner.embed_image(review.get_image_path(role, index))

    @router.post("/{role}/{index}/outline")
    def preview_mask(role: Role, index: int, prompt: Prompt) -> JsonObject:
        mask = review.prompt_runner.segment_object(review.get_image_path(role, index), prompt)
        return {"outline": trace_outline(mask)}

    @router.put("/seeds/{index}/mask")
    def save_mask(index: int, prompt: Prompt) -> JsonObject:
        mask = review.prompt_runner.segment_object(review.get_image_path("seeds", index), prompt)
        review.mask_editor.save_correction(index, mask)
        return review.describe_task()

    return router


def _get_outcome(entry: FeedbackEntry) -> str:
    """Return "added", "corrected", or else the answer."""
    if entry.source is Source.MANUAL:
        return "added"
    return "corrected" if entry.correct_category_name else str(entry.answer)


def _describe_answer(entry: FeedbackEntry) -> JsonObject:
    return {
        "id": get_entry_id(entry),
        "box": entry.xyxy,
        "outcome": _get_outcome(entry),
        "class_name": entry.confirmed_class or entry.category_name,
    }
