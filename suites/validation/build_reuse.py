"""Reuse of a slow build by the several test runs that validate one side of a change."""

import copy
import os
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import override

from harness.git.changes import FileChanges
from harness.oracles.test_runner import TestFork, TestRunner
from harness.sandbox.base import ForkSpec
from harness.utils.cache import create_scratch_directory

MIN_REUSED_BUILD_SECONDS = 1.0
FIND_EXTERNAL_OUTPUT_COMMAND = (
    'find /tmp "$HOME" -mindepth 1'
    " \\( -name .cache -o -name .npm -o -name node-compile-cache -o -name '*.lock' -o -name bakeoff-services \\)"
    " -prune -o -print"
)
"""Lists the paths, other than caches and locks, that a fork has outside its layers. A frozen build would lack them."""


@dataclass(frozen=True, kw_only=True)
class BuildReusingTestRunner(TestRunner):
    """A runner that builds each distinct set of changes once. It is not thread-safe.

    Closing `build_stack` deletes the builds.
    """

    build_stack: ExitStack
    _frozen_builds: dict[Hashable, tuple[TestFork, ForkSpec]] = field(default_factory=dict, init=False)

    @override
    @contextmanager
    def fork(self, changes: FileChanges) -> Iterator[TestFork]:
        key = frozenset(changes.items())
        if key not in self._frozen_builds:
            with super().fork(changes) as built_fork:
                spec, _ = self.workspace_factory.prepare_fork_spec(self.start, with_build_outputs=False)
                if not _is_reusable(built_fork, spec):
                    yield built_fork
                    return
                layer_directory = self.build_stack.enter_context(create_scratch_directory())
                self._frozen_builds[key] = built_fork, built_fork.workspace.freeze_layers(spec, layer_directory)

        built_fork, frozen_spec = self._frozen_builds[key]
        with self.workspace_factory.sandbox.create_fork(frozen_spec) as fork:
            test_fork = copy.copy(built_fork)
            test_fork.workspace = replace(built_fork.workspace, fork=fork)
            yield test_fork


def _is_reusable(fork: TestFork, spec: ForkSpec) -> bool:
    result = fork.build_result
    if result is None or not result.ok or result.seconds < MIN_REUSED_BUILD_SECONDS:
        return False
    search_result = fork.workspace.run_in_package(FIND_EXTERNAL_OUTPUT_COMMAND)
    mount_points = [PurePosixPath(mount.target) for mount in spec.root.mounts]
    return search_result.ok and all(
        any(path.is_relative_to(mount_point) or mount_point.is_relative_to(path) for mount_point in mount_points)
        for path in map(PurePosixPath, os.fsdecode(search_result.stdout).splitlines())
    )
