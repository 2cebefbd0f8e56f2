"""The command `review`."""

import sys
from contextlib import redirect_stdout, suppress
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from balgap import api
from balgap.cli.display import print_json, print_records
from balgap.cli.flags import MODEL_HELP, JsonFlag, RunFlags, TrustFlag, add_run_flags
from balgap.config.request import Request

if TYPE_CHECKING:
    from balgap.review.app import Review

app = typer.Typer()


@app.command()
@add_run_flags
def review(
    flags: RunFlags,
    model: Annotated[str, typer.Argument(description=MODEL_HELP)],
    questions: Annotated[
        int | None, typer.Option(ge=1, description="Print this many questions, and start no server.")
    ] = None,
    order: Annotated[Literal["informative", "random"], typer.Option(description="Of the questions.")] = "informative",
    port: Annotated[int, typer.Option(ge=0, le=65535, description="The loopback port. Default: any free one.")] = 0,
    browser: Annotated[bool, typer.Option(description="Open the page in the default browser.")] = True,
    trust: TrustFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Answer yes or no about a model's detections in the target images, and correct masks. The next run learns."""
    if questions is not None:
        entries = api.select_questions(model, count=questions, order=order, trust=trust, **flags)
        if as_json:
            print_json(entries)
        else:
            print_records(["file_name", "bbox", "category_name", "score", "source"], entries)
        return

    from balgap.review.server import ReviewServer
    from balgap.workflows.review_inputs import open_review_inputs
    from balgap.workflows.session_factory import open_session

    config_path = flags.pop("config")
    request = Request.from_mapping(flags).with_config_file(config_path)
    with open_session(show_progress=False) as session:
        server = ReviewServer(session, open_review_inputs(session, model, request, trust=trust), order=order, port=port)
    if as_json:
        print_json({"url": server.url})
    else:
        print(f"The review page is at {server.url}\nEach answer is saved at once. Press Ctrl+C to stop.")
    sys.stdout.flush()
    if browser:
        server.open_browser()
    with suppress(KeyboardInterrupt), redirect_stdout(sys.stderr):
        server.serve()
    if not as_json:
        _print_summary(server.review)


def _print_summary(finished_review: Review) -> None:
    """Print what was saved, with the flags that a run needs to find it."""
    inputs, mask_editor = finished_review.inputs, finished_review.mask_editor
    task = inputs.request.task
    is_task_directory = task is not None and task.is_dir()
    answer_count = len(finished_review.queue.take_snapshot().answers)
    if answer_count:
        is_found = task is not None and not inputs.request.feedback and not inputs.layout.replaces_target
        flag = "" if is_found else f" with --feedback {inputs.feedback_path}"
        print(f"\nAnswers in {inputs.feedback_path}: {answer_count}. `balgap run`{flag} learns from them.")
    if mask_editor.has_saved_correction:
        is_found = not inputs.request.masks and (is_task_directory or inputs.layout.masks is not None)
        flag = "" if is_found else f" with --masks {mask_editor.directory}"
        print(f"The corrected masks are in {mask_editor.directory}. `balgap run`{flag} uses them.")
