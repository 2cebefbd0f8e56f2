"""Runs the review page's server on loopback, with the model in a background thread."""

import socket
import tempfile
import webbrowser
from pathlib import Path
from threading import Thread

import uvicorn

from balgap.review.access import AccessTokens
from balgap.review.app import Review, create_app
from balgap.review.prompts import PromptRunner
from balgap.review.question_queue import QuestionQueue
from balgap.review.seed_masks import SeedMaskEditor
from balgap.workflows.question_selection import QuestionOrder
from balgap.workflows.review_inputs import ReviewInputs
from balgap.workflows.session import Session
from balgap_registry.errors import BalgapError

HOST = "127.0.0.1"


class ReviewServer:
    """Listens from its construction, so `url` can be opened before `serve` is called. Port 0 is any free port."""

    def __init__(
        self, session: Session, inputs: ReviewInputs, *, order: QuestionOrder = "informative", port: int = 0
    ) -> None:
        try:
            self._listener = socket.create_server((HOST, port))
        except OSError as error:
            raise BalgapError(f"--port {port} is unavailable: {error.strerror}. Choose another port.") from error
        self._origin = f"http://{HOST}:{self._listener.getsockname()[1]}"
        self._tokens = AccessTokens()
        self.url = f"{self._origin}/{self._tokens.session_token}/"
        self._session = session
        self._working_directory = tempfile.TemporaryDirectory()
        prompt_runner = PromptRunner(inputs, session.plugin_registry, Path(self._working_directory.name))
        self.review = Review(inputs, QuestionQueue(inputs, order), prompt_runner, SeedMaskEditor(inputs))
        config = uvicorn.Config(
            create_app(self.review, self._tokens),
            log_level="warning",
            lifespan="off",
            ws="none",
            proxy_headers=False,
        )
        self._server = uvicorn.Server(config)

    def open_browser(self) -> None:
        """Open the page in the default browser, without waiting for it."""
        Thread(target=webbrowser.open, args=[f"{self._origin}/{self._tokens.launch_token}"], daemon=True).start()

    def serve(self) -> None:
        """Serve the page until `stop` is called or the process is interrupted."""
        review = self.review
        search_thread = Thread(target=review.queue.search_images, args=[review.prompt_runner.is_active], daemon=True)
        search_thread.start()
        Thread(target=review.mask_editor.load_masks, args=[self._session], daemon=True).start()
        with self._listener, self._working_directory:
            try:
                self._server.run([self._listener])
            finally:
                review.queue.stop()
                search_thread.join()

    def stop(self) -> None:
        """Make `serve` return, from another thread."""
        self._server.should_exit = True
