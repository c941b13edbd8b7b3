"""The HTTP routes of the authors' page, and its server."""

import asyncio
from collections.abc import Callable, Collection
from importlib.resources import files
from typing import Any, override

from aiohttp import web

from gates.review.authors.attribution import AuthorResolver
from gates.review.authors.links import find_link_by_token, get_or_create_author_link_paths
from gates.review.authors.session import (
    AuthorSession,
    RequiredTestsEdit,
    StatementEdit,
    TaskAction,
    TaskDrop,
    list_reviewable_tasks,
)
from gates.review.server.base_app import PrivateLinkApp
from gates.review.server.listener import ReviewServerConfig, serve_private_links
from harness.errors import InvalidInputError
from harness.trial import Trial
from harness.utils.progress import ProgressReporter
from harness.workspace.factory import WorkspaceFactory
from suites.checks.checker import TaskChecker
from suites.revalidation import select_valid_tasks
from suites.tasks.sealed_ids import read_sealed_task_ids

TASK_ACTIONS: dict[str, tuple[Callable[[AuthorSession, str, Any], None], type[TaskAction]]] = {
    "approve": (AuthorSession.approve_task, TaskAction),
    "statement": (AuthorSession.edit_statement, StatementEdit),
    "tests": (AuthorSession.edit_required_tests, RequiredTestsEdit),
    "drop": (AuthorSession.drop_task, TaskDrop),
}
"""The session method and the request body's model, for each POST route."""


class AuthorApp(PrivateLinkApp[AuthorSession]):
    """Serves the authors' page and its JSON API."""

    def __init__(
        self, checker: TaskChecker, resolver: AuthorResolver, public_url: str | None, warn: Callable[[str], None]
    ) -> None:
        super().__init__(public_url, warn, files(__package__) / "page")
        self._checker = checker
        self._resolver = resolver

    @override
    def _list_routes(self) -> list[web.RouteDef]:
        action_regex = "|".join(TASK_ACTIONS)
        return [
            web.get("/r/{token}/status", self._handle_status),
            web.get("/r/{token}/tasks/{task_id}", self._handle_task),
            web.get("/r/{token}/tasks/{task_id}/code", self._handle_code),
            web.post(f"/r/{{token}}/tasks/{{task_id}}/{{action:{action_regex}}}", self._handle_action),
        ]

    @override
    def _find_session(self, token: str) -> AuthorSession | None:
        link = find_link_by_token(self._checker.trial.ledger, token)
        return AuthorSession(self._checker, self._resolver, link) if link else None

    async def _handle_status(self, request: web.Request) -> web.Response:
        session = await self._authenticate(request)
        status = await asyncio.to_thread(session.get_status)
        return web.json_response(text=status.model_dump_json())

    async def _handle_task(self, request: web.Request) -> web.Response:
        session = await self._authenticate(request)
        detail = await asyncio.to_thread(session.get_task_detail, request.match_info["task_id"])
        return web.json_response(text=detail.model_dump_json())

    async def _handle_code(self, request: web.Request) -> web.Response:
        session = await self._authenticate(request)
        code = await asyncio.to_thread(session.get_task_code, request.match_info["task_id"])
        return web.json_response(text=code.model_dump_json())

    async def _handle_action(self, request: web.Request) -> web.Response:
        session = await self._authenticate(request)
        session_method, body_model = TASK_ACTIONS[request.match_info["action"]]
        body = body_model.model_validate_json(await request.read())
        await asyncio.to_thread(session_method, session, request.match_info["task_id"], body)
        return await self._handle_task(request)


def revalidate_unsealed_tasks(trial: Trial, progress: ProgressReporter) -> None:
    """Validate the stale tasks that authors can change. If `register` did so later, their approvals would not hold."""
    sealed_ids = read_sealed_task_ids(trial.ledger)
    repositories = trial.protocol.repositories
    tasks = [task for task in list_reviewable_tasks(trial) if task.repository in repositories]
    select_valid_tasks(trial, [task for task in tasks if task.id not in sealed_ids], None, progress)


def serve_author_reviews(
    trial: Trial,
    config: ReviewServerConfig,
    relinked_labels: Collection[str],
    on_listening: Callable[[dict[str, str], list[str]], None],
    warn: Callable[[str], None],
) -> None:
    """Serve each author their tasks until SIGINT or SIGTERM, creating missing links and replacing `relinked_labels`.

    `on_listening` receives the links by author, and the ids of the tasks that have no author. Raise
    `InvalidInputError` if no task has an author, or as `serve_reviews` does.
    """
    workspace_factory = WorkspaceFactory.from_trial(trial)
    resolver = AuthorResolver(trial, workspace_factory)
    author_by_task = {task.id: resolver.find_author(task) for task in list_reviewable_tasks(trial)}
    if not author_by_task:
        raise InvalidInputError(
            "The suite has no tasks to review.",
            "Run `bakeoff suite mine`, or lower `suite.min_lines`.",
            code="no_tasks",
        )
    authors = [author for author in author_by_task.values() if author]
    if not authors:
        raise InvalidInputError(
            "No task has a commit that a person wrote, merged or committed.",
            "Review the tasks with `bakeoff suite show` and `bakeoff suite edit`.",
            code="no_authors",
        )

    def prepare_application() -> tuple[web.Application, dict[str, str]]:
        app = AuthorApp(TaskChecker(trial, workspace_factory), resolver, config.public_url, warn)
        return app.create_application(), get_or_create_author_link_paths(trial, authors, relinked_labels)

    unassigned_ids = [task_id for task_id, author in author_by_task.items() if author is None]
    lock_path = trial.state_directory / "author-server.lock"
    serve_private_links(config, lock_path, prepare_application, lambda links: on_listening(links, unassigned_ids), warn)
