"""Environments, which hold a repository's dependencies: `/env`, and workspace directories such as `node_modules`."""

import logging
import os
import shlex
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from pathspec import GitIgnoreSpec

from harness.errors import InfrastructureError
from harness.git.attributes import convert_to_working_tree
from harness.git.changes import FileChanges, create_directories
from harness.git.mirror import RepositoryMirror
from harness.git.trees import GitTree, list_parent_directories
from harness.protocol.repository import Repository
from harness.protocol.sandbox import SandboxSettings
from harness.sandbox.base import ENVIRONMENT_PATH, WORKSPACE_PATH, ForkSpec, Mount, RootFilesystem, Sandbox
from harness.sandbox.overlay_layers import apply_changes_to_copy
from harness.storage.reasons import Termination
from harness.utils.cache import create_scratch_directory, get_or_build_entry
from harness.utils.filesystem import remove_tree, restore_owner_permissions
from harness.utils.hashing import hash_values
from harness.utils.path_patterns import compile_path_patterns
from harness.utils.subprocesses import run_subprocess
from harness.utils.text import get_last_lines
from harness.workspace.network_settings import NetworkSettings, prepare_network_settings
from harness.workspace.snapshots import get_or_build_snapshot

logger = logging.getLogger(__name__)

ENVIRONMENT_FORMAT_VERSION = 1
ERROR_LOG_LINE_COUNT = 25
MANIFEST_PATTERNS = (
    "pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt", "*-requirements.txt", "requirements/*.txt",
    "uv.lock", "poetry.lock", "pdm.lock", "Pipfile", "Pipfile.lock", "constraints*.txt", "Gemfile", "Gemfile.lock",
    "package.json", "package-lock.json", "npm-shrinkwrap.json", "yarn.lock", "pnpm-lock.yaml", "pnpm-workspace.yaml",
    "go.mod", "go.sum", "Cargo.toml", "Cargo.lock", "pom.xml", "*.gradle", "*.gradle.kts", "libs.versions.toml",
)  # fmt: skip
"""The files that declare or lock dependencies."""
DEPENDENCY_PATH_PATTERNS = (
    "node_modules", ".venv", "venv", "vendor", ".yarn", ".pnp.*", "*.egg-info", "_version.py", "version.py",
    "Cargo.lock", "go.sum",
)  # fmt: skip
"""The paths that `setup` may create in the workspace and that become part of the environment."""
TEST_DATA_DIRECTORIES = ("tests", "test", "testdata", "fixtures")

DOWNLOAD_CACHE_MOUNT_POINT = "/var/cache/downloads"
DOWNLOAD_CACHE_VARIABLES = {
    "UV_CACHE_DIR": f"{DOWNLOAD_CACHE_MOUNT_POINT}/uv",
    "npm_config_cache": f"{DOWNLOAD_CACHE_MOUNT_POINT}/npm",
    "PIP_CACHE_DIR": f"{DOWNLOAD_CACHE_MOUNT_POINT}/pip",
}
SELF_CONTAINED_UV_VARIABLES = {
    "UV_LINK_MODE": "copy",
    "UV_COMPILE_BYTECODE": "1",
    "UV_PYTHON_INSTALL_DIR": f"{ENVIRONMENT_PATH}/.python",
}
"""Make uv write all that a fork needs, including bytecode and interpreters, into the environment."""
RELEASE_CUTOFF_VARIABLE_NAMES = ("UV_EXCLUDE_NEWER", "PIP_UPLOADED_PRIOR_TO", "npm_config_before", "BAKEOFF_AS_OF")


class PreparationError(InfrastructureError):
    """A repository's `setup`, `build` or `services` failed.

    `step` is that protocol key, `log` is the step's output, and `stopped_by` is the limit that terminated it, if any.
    """

    code = "preparation_failed"

    def __init__(self, step: str, log: str, stopped_by: Termination | None = None) -> None:
        super().__init__(
            f"`{step}` failed:\n{get_last_lines(log, ERROR_LOG_LINE_COUNT)}",
            f"Correct `{step}` in protocol.yaml, then run the command again.",
        )
        self.step = step
        self.log = log
        self.stopped_by = stopped_by


def extract_command_paths(command_line: str | None, package: str) -> list[str]:
    """Return every token of a shell line that runs in `package`, as a path from the repository's root.

    Return an empty list if the line cannot be tokenized.
    """
    lexer = shlex.shlex(command_line or "", posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        tokens = list(lexer)
    except ValueError:
        return []
    return [os.path.normpath(os.path.join(package, token.removeprefix(f"{WORKSPACE_PATH}/"))) for token in tokens]


def compile_dependency_file_patterns(repository: Repository) -> GitIgnoreSpec:
    """Return a matcher of the files that determine the environment. Manifests in test data and examples do not."""
    test_data_exclusions = [f"!**/{directory}/**/*/*" for directory in TEST_DATA_DIRECTORIES]
    setup_paths = extract_command_paths(repository.setup, repository.package)
    setup_file_patterns = [f"/{path}" for path in setup_paths if _has_extension(path)]
    return compile_path_patterns(
        [
            *MANIFEST_PATTERNS,
            *test_data_exclusions,
            "!examples/**",
            "!docs/**",
            *setup_file_patterns,
            *repository.dependency_files,
        ]
    )


def _has_extension(path: str) -> bool:
    return "." in Path(path).name[1:]


@dataclass(frozen=True)
class DependencyEnvironment:
    """The result of `setup`, stored in `directory` as two overlay layers."""

    directory: Path

    @property
    def env_layer(self) -> Path:
        """The content of `/env`."""
        return self.directory / "env"

    @property
    def workspace_layer(self) -> Path:
        """The dependencies that `setup` added to the workspace."""
        return self.directory / "workspace"


@dataclass(frozen=True)
class EnvironmentBuilder:
    """Builds and caches the environments of one repository, by running its `setup` in a fork with network access."""

    repository: Repository
    mirror: RepositoryMirror
    root: RootFilesystem
    sandbox: Sandbox
    sandbox_settings: SandboxSettings

    def compute_cache_key(self, commit: str) -> str:
        """Return the cache key of the environment at `commit`."""
        settings = self.repository.model_dump(
            mode="json", include={"source", "setup", "env", "package", "dependency_paths"}
        )
        # Programs in /env refer to the toolchain by path, so the key covers its location as well as its version.
        return hash_values(ENVIRONMENT_FORMAT_VERSION, commit, settings, self.root.identity, dict(self.root.env))

    def get_or_build_environment(self, commit: str) -> DependencyEnvironment:
        """Return the environment at `commit`, building it if it is not cached. Raise `PreparationError` on failure."""
        key = self.compute_cache_key(commit)
        directory = get_or_build_entry("environments", key, partial(self._build_environment, commit))
        return DependencyEnvironment(directory)

    def _build_environment(self, commit: str, directory: Path) -> None:
        """Extract a prebuilt archive, or else run `setup` with only the releases that existed at `commit`."""
        if self.repository.prebuilt:
            archive_path = self.repository.prebuilt / f"{commit}.tar.gz"
            if archive_path.exists():
                _extract_prebuilt_environment(archive_path, directory)
                return

        environment = DependencyEnvironment(directory)
        release_cutoff = datetime.fromtimestamp(self.mirror.get_commit_timestamp(commit), UTC) + timedelta(days=1)
        cutoff_variables = dict.fromkeys(RELEASE_CUTOFF_VARIABLE_NAMES, f"{release_cutoff:%Y-%m-%dT%H:%M:%SZ}")
        try:
            self._run_setup(commit, environment, cutoff_variables)
        except PreparationError as error:
            if error.stopped_by == Termination.TIMEOUT:
                raise
            # A private package index may not publish upload dates.
            logger.debug("`setup` failed at %s; retrying without a release cutoff", commit)
            self._run_setup(commit, environment, {})

    def _run_setup(self, commit: str, environment: DependencyEnvironment, cutoff_variables: Mapping[str, str]) -> None:
        """Empty the layers of `environment`, and populate them by running `setup` at `commit`."""
        repository = self.repository
        tree = self.mirror.get_tree(commit)
        for layer in (environment.env_layer, environment.workspace_layer):
            remove_tree(layer)
            layer.mkdir()

        with create_scratch_directory() as scratch_directory:
            network_settings = prepare_network_settings(repository.setup_env, scratch_directory, self.root)
            spec = self._prepare_setup_spec(commit, environment, network_settings, cutoff_variables)
            with self.sandbox.create_fork(spec) as fork:
                upper_directory = fork.get_upper_directory(WORKSPACE_PATH)
                # Rewrite the manifests, or uv would reuse the project metadata that it cached for another commit.
                apply_changes_to_copy(upper_directory, tree, _read_python_manifests(tree, repository.package))

                package = repository.package if tree.find_entry(repository.package) else ""
                cwd = os.path.join(WORKSPACE_PATH, package)
                result = fork.run_command(repository.setup or "", env={}, cwd=cwd, timeout=repository.setup_timeout)
                if not result.ok:
                    log = network_settings.redact_secrets(result.format_log())
                    raise PreparationError("setup", log, result.stopped_by)
                self._move_dependencies(upper_directory, tree, environment.workspace_layer)

            _reject_stored_secrets(environment, network_settings)

    def _prepare_setup_spec(
        self,
        commit: str,
        environment: DependencyEnvironment,
        network_settings: NetworkSettings,
        cutoff_variables: Mapping[str, str],
    ) -> ForkSpec:
        download_cache = get_or_build_entry("downloads", hash_values(self.repository.source), lambda _: None)
        mounts = [
            *network_settings.mounts,
            Mount(environment.env_layer, ENVIRONMENT_PATH, writable=True),
            Mount(download_cache, DOWNLOAD_CACHE_MOUNT_POINT, writable=True),
        ]
        env = {
            **DOWNLOAD_CACHE_VARIABLES,
            **SELF_CONTAINED_UV_VARIABLES,
            **cutoff_variables,
            **network_settings.env,
            "CI": "true",
            **self.repository.env,
        }
        layers = {WORKSPACE_PATH: get_or_build_snapshot(self.mirror, commit)}
        return ForkSpec(self.root, layers, self.sandbox_settings, mounts, env, network=True)

    def _move_dependencies(self, upper_directory: Path, tree: GitTree, destination: Path) -> None:
        """Move the dependencies that `setup` added to the workspace into `destination`."""
        restore_owner_permissions(upper_directory)
        patterns = compile_path_patterns([*DEPENDENCY_PATH_PATTERNS, *self.repository.dependency_paths])
        dependency_paths = list(_iter_dependency_paths(upper_directory, "", tree, patterns))
        for path in dependency_paths:
            create_directories(destination, list_parent_directories(path))
            (upper_directory / path).rename(destination / path)


def _read_python_manifests(tree: GitTree, package: str) -> FileChanges:
    paths = [os.path.join(package, name) for name in ("pyproject.toml", "setup.py")]
    return convert_to_working_tree(tree, {path: tree.read_file(path) for path in paths if tree.has_file(path)})


def _extract_prebuilt_environment(archive_path: Path, directory: Path) -> None:
    try:
        with tarfile.open(archive_path) as archive:
            archive.extractall(directory, filter="tar")
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise InfrastructureError(
            f"Cannot unpack {archive_path}: {error}", "Copy the kit again.", code="prebuilt_environment_corrupt"
        ) from None


def _iter_dependency_paths(
    upper_directory: Path, directory: str, tree: GitTree, patterns: GitIgnoreSpec
) -> Iterator[str]:
    """Yield the outermost untracked paths that match `patterns`. Other new paths are specific to this one commit."""
    for entry in os.scandir(upper_directory / directory):
        path = os.path.join(directory, entry.name)
        is_directory = entry.is_dir(follow_symlinks=False)
        is_new = tree.find_entry(path) is None and (is_directory or entry.is_file() or entry.is_symlink())
        if is_new and patterns.match_file(f"{path}/" if is_directory else path):
            yield path
        elif is_directory and entry.name != ".git":
            yield from _iter_dependency_paths(upper_directory, path, tree, patterns)


def _reject_stored_secrets(environment: DependencyEnvironment, network_settings: NetworkSettings) -> None:
    """Raise `PreparationError` if any file of `environment` contains one of the user's credentials."""
    if not network_settings.secrets:
        return

    layer_names = [environment.env_layer.name, environment.workspace_layer.name]
    result = run_subprocess(
        ["grep", "--recursive", "--files-with-matches", "--fixed-strings", "--file=-", *layer_names],
        stdin="\n".join(network_settings.secrets).encode(),
        cwd=environment.directory,
        allowed_exit_codes=None,
    )
    if result.stdout:
        path = os.fsdecode(result.stdout).splitlines()[0]
        raise PreparationError(
            "setup", f"It left a credential in /{path}, where agents could read it. Delete that file."
        )
