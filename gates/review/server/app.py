"""The HTTP routes of gate 2's review page."""

import asyncio
from collections.abc import Callable
from typing import Any, override

from aiohttp import web

from gates.review.records import ReviewItem, ReviewSet
from gates.review.server.base_app import PrivateLinkApp
from gates.review.server.links import find_reviewer_by_token
from gates.review.server.session import ReviewSession, ReviewSubmission, SessionRequest, SessionStatus
from gates.review.server.tree_browser import BaseTreeBrowser
from harness.trial import Trial

SESSION_ACTIONS: dict[str, tuple[Callable[[ReviewSession, Any], SessionStatus], type[SessionRequest]]] = {
    "start": (ReviewSession.start_clock, SessionRequest),
    "heartbeat": (ReviewSession.record_heartbeat, SessionRequest),
    "stop": (ReviewSession.stop_clock, SessionRequest),
    "recuse": (ReviewSession.record_recusal, SessionRequest),
    "submit": (ReviewSession.submit_review, ReviewSubmission),
}
"""The session method and the request body's model, for each POST route."""


class ReviewApp(PrivateLinkApp[ReviewSession]):
    """Serves the page and its JSON API for one review set."""

    def __init__(
        self, trial: Trial, review_set: ReviewSet, public_url: str | None, warn: Callable[[str], None]
    ) -> None:
        super().__init__(public_url, warn)
        self._trial = trial
        self._review_set = review_set
        self._sessions = [ReviewSession(trial, review_set, index) for index in range(len(review_set.queues))]
        self._tree_browser = BaseTreeBrowser(trial, review_set)

    @override
    def _list_routes(self) -> list[web.RouteDef]:
        action_regex = "|".join(SESSION_ACTIONS)
        return [
            web.get("/r/{token}/status", self._handle_status),
            web.get("/r/{token}/diff/{item_id}", self._handle_diff),
            web.get("/r/{token}/base/{item_id}/files", self._handle_file_list),
            web.get("/r/{token}/base/{item_id}/file", self._handle_file),
            web.get("/r/{token}/base/{item_id}/search", self._handle_search),
            web.post(f"/r/{{token}}/{{action:{action_regex}}}", self._handle_action),
        ]

    @override
    def _find_session(self, token: str) -> ReviewSession | None:
        reviewer_index = find_reviewer_by_token(self._trial.ledger, self._review_set, token)
        return None if reviewer_index is None else self._sessions[reviewer_index]

    async def _require_open_item(self, request: web.Request) -> ReviewItem:
        """Authenticate the request, and return its item if that item's clock is running."""
        session = await self._authenticate(request)
        return await asyncio.to_thread(session.require_open_item, request.match_info["item_id"])

    async def _handle_status(self, request: web.Request) -> web.Response:
        session = await self._authenticate(request)
        status = await asyncio.to_thread(session.get_status)
        return web.json_response(text=status.model_dump_json())

    async def _handle_diff(self, request: web.Request) -> web.Response:
        item = await self._require_open_item(request)
        response = web.json_response(body=await asyncio.to_thread(self._trial.blobs.get, item.blinded_diff))
        if request.version >= (1, 1):
            response.enable_chunked_encoding()  # This omits Content-Length, so that no header reveals the diff's size.
        return response

    async def _handle_file_list(self, request: web.Request) -> web.Response:
        item = await self._require_open_item(request)
        return web.json_response(await asyncio.to_thread(self._tree_browser.list_files, item.task))

    async def _handle_file(self, request: web.Request) -> web.Response:
        item = await self._require_open_item(request)
        path = request.query.get("path", "")
        return web.json_response(await asyncio.to_thread(self._tree_browser.read_file, item.task, path))

    async def _handle_search(self, request: web.Request) -> web.Response:
        item = await self._require_open_item(request)
        query = request.query.get("query", "")
        return web.json_response(await asyncio.to_thread(self._tree_browser.search_text, item.task, query))

    async def _handle_action(self, request: web.Request) -> web.Response:
        session = await self._authenticate(request)
        session_method, body_model = SESSION_ACTIONS[request.match_info["action"]]
        body = body_model.model_validate_json(await request.read())
        status = await asyncio.to_thread(session_method, session, body)
        return web.json_response(text=status.model_dump_json())
