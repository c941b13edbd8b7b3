"""Upload of a fork's layers, mounts and root from the driver to a node."""

import threading
from pathlib import Path

from harness.sandbox.base import ForkSpec, SandboxError
from harness.sandbox.cluster.nodes import ClusterNode
from harness.sandbox.cluster.worker import RemoteForkRequest, TransferredPath
from harness.sandbox.host_root import EMPTY_DIRECTORY_NAME
from harness.sandbox.mounts import is_scratch_path
from harness.sandbox.tar_stream import hash_tar_stream, iter_tar_chunks
from harness.utils.cache import get_cache_generation


class ForkUploader:
    """Uploads the paths of fork specs. It is thread-safe.

    A scratch path is uploaded for each fork. Any other path is assumed not to change: it is hashed once, and each node
    caches it.
    """

    def __init__(self) -> None:
        self._stream_hashes: dict[tuple[Path, int], str] = {}
        self._hash_locks: dict[Path, threading.Lock] = {}

    def upload_spec(self, spec: ForkSpec, node: ClusterNode) -> RemoteForkRequest:
        """Upload the paths of `spec` to `node`, and return the request that opens the fork there.

        A host root is not uploaded, because the node builds its own. Raises `SandboxError` if a path does not exist.
        """
        paths = [layer for layers in spec.layers.values() for layer in layers]
        paths += [mount.source for mount in spec.mounts]

        root = spec.root
        if root.host_toolchain:
            masked_directories = [mount.target for mount in root.mounts if mount.source.name == EMPTY_DIRECTORY_NAME]
        else:
            masked_directories = []
            paths.append(root.etc_directory)
            paths += [mount.source for mount in root.mounts]

        transferred_paths = {path: self._upload_path(path, node) for path in dict.fromkeys(paths)}
        return RemoteForkRequest(spec, transferred_paths, masked_directories)

    def _upload_path(self, path: Path, node: ClusterNode) -> TransferredPath:
        if not path.exists():
            raise SandboxError(
                f"The mount source {path} does not exist.",
                "Correct the mounts in protocol.yaml.",
                code="mount_not_found",
            )

        file_name = "" if path.is_dir() else path.resolve().name
        if is_scratch_path(path):
            upload_id = node.upload_chunks(iter_tar_chunks(path))
            return TransferredPath(upload_id, is_cached=False, file_name=file_name)

        stream_hash = self._get_or_compute_hash(path)
        node.ensure_cached(path, stream_hash)
        return TransferredPath(stream_hash, is_cached=True, file_name=file_name)

    def _get_or_compute_hash(self, path: Path) -> str:
        with self._hash_locks.setdefault(path, threading.Lock()):
            key = (path, get_cache_generation())
            if key not in self._stream_hashes:
                self._stream_hashes[key] = hash_tar_stream(path)
            return self._stream_hashes[key]
