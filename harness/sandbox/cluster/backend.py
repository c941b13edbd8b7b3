"""The cluster backend, whose forks run on other machines behind the same interface as local forks."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property

from harness.protocol.sandbox import SandboxSettings
from harness.sandbox.base import Fork, ForkSpec, RootFilesystem, Sandbox
from harness.sandbox.cache_guard import guard_cache_files
from harness.sandbox.cluster.fork import RemoteFork
from harness.sandbox.cluster.nodes import ClusterNode, NodeLostError, NodePool
from harness.sandbox.cluster.uploads import ForkUploader
from harness.sandbox.local_backend import open_local_sandbox
from harness.utils.cache import create_scratch_directory

MAX_CONCURRENT_NODE_CHECKS = 16


class ClusterSandbox:
    """A `Sandbox` on the Ray cluster at `address`. The constructor starts a worker on each node."""

    def __init__(self, address: str, settings: SandboxSettings) -> None:
        self.settings = settings
        self.node_pool = NodePool(address, settings)
        self._uploader = ForkUploader()

    @cached_property
    def local_sandbox(self) -> Sandbox:
        """The driver's backend, which is opened only if a fork must run locally."""
        return open_local_sandbox(self.settings)

    def require_available(self, root: RootFilesystem) -> None:
        """Raise `SandboxError` if any available node cannot start a fork on `root`. Lost nodes are ignored."""
        spec = ForkSpec(root, {}, self.settings)

        def check_node(node: ClusterNode) -> None:
            with suppress(NodeLostError):
                node.call_worker("check_sandbox", self._uploader.upload_spec(spec, node))

        with ThreadPoolExecutor(MAX_CONCURRENT_NODE_CHECKS) as executor:
            list(executor.map(check_node, self.node_pool.list_available_nodes()))

    @contextmanager
    def create_fork(self, spec: ForkSpec) -> Iterator[Fork]:
        """Yield a new fork on the least loaded node, and delete it on exit.

        A fork with network access or a writable mount runs on the driver: it is for `setup`, whose credentials must not
        leave this machine.
        """
        if spec.network or any(mount.writable for mount in spec.mounts):
            with self.local_sandbox.create_fork(spec) as fork:
                yield fork
        else:
            with create_scratch_directory() as directory, guard_cache_files(spec, directory), ExitStack() as node_stack:
                yield RemoteFork(self.node_pool, self._uploader, spec, directory, node_stack)
