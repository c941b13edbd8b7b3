"""The driver's view of a Ray cluster: one worker on each node, and load balancing between them."""

import logging
import secrets
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from harness.errors import BakeoffError, InfrastructureError
from harness.protocol.sandbox import SandboxSettings
from harness.sandbox.base import CommandCancelledError, DiskFullError, SandboxError, cancellation_event
from harness.sandbox.cache_guard import CACHE_DAMAGED_CODE
from harness.sandbox.cluster.connection import connect_to_ray
from harness.sandbox.cluster.worker import MAX_CONCURRENT_CALLS, ClusterWorker, hash_sandbox_source
from harness.sandbox.tar_stream import iter_tar_chunks

logger = logging.getLogger(__name__)

NODE_TIMEOUT_SECONDS = 90
"""How long to wait for a worker to start, or for a node to become available when there is none."""
NODE_DISCOVERY_INTERVAL_SECONDS = 5
NODE_RETRY_INTERVAL_SECONDS = 0.5
MAX_CONCURRENT_WORKER_STARTS = 256


class NodeLostError(SandboxError):
    """A node's worker died or its disk is full. Another node may be able to run the fork."""

    code = "node_lost"


class ClusterNode:
    """A handle on one node's worker. `node_info` is an item of `ray.nodes()`.

    The constructor starts the worker, and raises `SandboxError` if that fails.
    """

    def __init__(self, ray: Any, node_info: dict[str, Any], settings: SandboxSettings) -> None:
        self.ray = ray
        self.name = f"{node_info['NodeManagerHostname']} ({node_info['NodeID'][:8]})"
        resources = node_info["Resources"]
        memory_slot_count = resources.get("memory", 0) // settings.memory
        self.slot_count = max(1, int(min(resources["CPU"], memory_slot_count)))
        """How many forks can each have one CPU and their memory limit."""
        self.fork_count = 0
        self.is_lost = False
        self._cached_hashes: set[str] = set()
        self._upload_locks: dict[str, threading.Lock] = {}

        self.actor = self._start_actor(node_info["NodeID"])
        try:
            self.call_worker("initialize_sandbox", settings, hash_sandbox_source(), timeout=NODE_TIMEOUT_SECONDS)
        except NodeLostError as error:
            raise SandboxError(
                error.cause,
                "On that node, install the driver's version of bakeoff for the Python that runs Ray.",
                code="worker_start_failed",
            ) from None
        logger.debug("Started a worker on node %s with %d slots", self.name, self.slot_count)

    def call_worker(self, method_name: str, *arguments: Any, timeout: float | None = None) -> Any:
        """Call a method of `ClusterWorker`, and return its result. Every failure is raised as a `SandboxError`."""
        try:
            result = self.ray.get(self.actor.call.remote(method_name, *arguments), timeout=timeout)
        except self.ray.exceptions.RayError as error:
            last_line = str(error).strip().splitlines()[-1]
            raise self._mark_lost(last_line) from None
        if isinstance(result, Exception):
            raise self.translate_error(result)
        return result

    def translate_error(self, error: Exception) -> SandboxError:
        """Return the worker's `error` as a `SandboxError` that names the node. A full disk marks the node as lost."""
        if isinstance(error, DiskFullError):
            return self._mark_lost(error.cause)
        if isinstance(error, BakeoffError):
            if error.code == CACHE_DAMAGED_CODE:
                self._cached_hashes.clear()
            return SandboxError(f"On the node {self.name}: {error.cause}", error.next_step, code=error.code)
        return SandboxError(f"On the node {self.name}: {error!r}", "Run `bakeoff doctor` on that node.")

    def upload_chunks(self, chunks: Iterable[bytes]) -> str:
        """Upload `chunks` to the worker, and return the upload's id."""
        upload_id = secrets.token_hex(8)
        for chunk in chunks:
            if cancellation_event.is_set():
                raise CommandCancelledError
            self.call_worker("append_upload_chunk", upload_id, chunk)
        return upload_id

    def ensure_cached(self, source: Path, stream_hash: str) -> None:
        """Upload `source` to the node's cache unless it is there. Concurrent callers share one upload."""
        with self._upload_locks.setdefault(stream_hash, threading.Lock()):
            if stream_hash in self._cached_hashes:
                return
            if not self.call_worker("touch_cache_entry", stream_hash):
                logger.debug("Uploading %s to node %s", source, self.name)
                upload_id = self.upload_chunks(iter_tar_chunks(source))
                self.call_worker("cache_upload", stream_hash, upload_id)
            self._cached_hashes.add(stream_hash)

    def _start_actor(self, node_id: str) -> Any:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy  # lazy: an optional dependency

        actor_class = self.ray.remote(ClusterWorker).options(
            num_cpus=0,
            max_concurrency=MAX_CONCURRENT_CALLS,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, soft=False),
            enable_task_events=False,
        )
        return actor_class.remote()

    def _mark_lost(self, cause: str) -> NodeLostError:
        """Exclude this node from scheduling, and return the error to raise."""
        self.is_lost = True
        return NodeLostError(f"The node {self.name} was lost: {cause}", "Run the same command again.")


class NodePool:
    """The nodes of the cluster at `address` that have a CPU. Nodes may join and leave during a run.

    The constructor waits for the initial workers. It raises `InfrastructureError` if there is none, or if one fails to
    start on a live node.
    """

    def __init__(self, address: str, settings: SandboxSettings) -> None:
        self.ray = connect_to_ray(address)
        self.settings = settings
        self._node_futures: dict[str, Future[ClusterNode]] = {}
        self._executor = ThreadPoolExecutor(MAX_CONCURRENT_WORKER_STARTS)
        self._lock = threading.Lock()
        self._last_discovery_at = 0.0

        self._discover_nodes()
        for node_id, future in self._node_futures.items():
            error = future.exception()
            if error and self._is_node_alive(node_id):
                raise error
        if not self.list_available_nodes():
            raise InfrastructureError(
                f"No node of the Ray cluster at {address} has a CPU.", "Start a worker node.", code="no_cluster_nodes"
            )

    def list_available_nodes(self) -> list[ClusterNode]:
        """Return the nodes whose worker has started and is not lost."""
        futures = list(self._node_futures.values())
        started_nodes = [future.result() for future in futures if _has_succeeded(future)]
        return [node for node in started_nodes if not node.is_lost]

    @contextmanager
    def acquire_least_loaded_node(self) -> Iterator[ClusterNode]:
        """Yield the node with the fewest forks per slot, and count one more fork on it until exit.

        Raises `InfrastructureError` if no node is available within `NODE_TIMEOUT_SECONDS`.
        """
        deadline = time.monotonic() + NODE_TIMEOUT_SECONDS
        node = self._try_reserve_node()
        while node is None:
            if cancellation_event.wait(NODE_RETRY_INTERVAL_SECONDS):
                raise CommandCancelledError
            if time.monotonic() > deadline:
                raise InfrastructureError(
                    f"The Ray cluster has had no working node for {NODE_TIMEOUT_SECONDS} s.",
                    "Start a worker node, then run the same command again.",
                    code="no_cluster_nodes",
                )
            node = self._try_reserve_node()

        try:
            yield node
        finally:
            with self._lock:
                node.fork_count -= 1

    def _try_reserve_node(self) -> ClusterNode | None:
        with self._lock:
            if time.monotonic() > self._last_discovery_at + NODE_DISCOVERY_INTERVAL_SECONDS:
                with suppress(self.ray.exceptions.RayError):
                    self._discover_nodes()

            nodes = self.list_available_nodes()
            if not nodes:
                return None
            least_loaded_node = min(nodes, key=lambda node: (node.fork_count + 1) / node.slot_count)
            least_loaded_node.fork_count += 1
            return least_loaded_node

    def _discover_nodes(self) -> None:
        """Start a worker on each node that is new or lost. They start in the background, to block no other node."""
        self._last_discovery_at = time.monotonic()
        for node_info in self.ray.nodes():
            node_id = node_info["NodeID"]
            if node_info["Alive"] and node_info["Resources"].get("CPU") and self._needs_worker(node_id):
                self._node_futures[node_id] = self._executor.submit(ClusterNode, self.ray, node_info, self.settings)

    def _needs_worker(self, node_id: str) -> bool:
        future = self._node_futures.get(node_id)
        if future is None:
            return True
        return _has_succeeded(future) and future.result().is_lost

    def _is_node_alive(self, node_id: str) -> bool:
        return any(node_info["Alive"] for node_info in self.ray.nodes() if node_info["NodeID"] == node_id)


def _has_succeeded(future: Future[ClusterNode]) -> bool:
    return future.done() and future.exception() is None
