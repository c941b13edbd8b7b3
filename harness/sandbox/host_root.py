"""The default root: the host's system directories and tools, without home directories, secrets or global packages."""

import os
import platform
import shutil
import stat
from collections.abc import Iterator, Mapping, Sequence
from collections.abc import Set as AbstractSet
from pathlib import Path

from harness.sandbox.base import HOME_PATH, SANDBOX_UID, Mount, RootFilesystem
from harness.sandbox.host_tools import find_required_tools, get_installation_path, query_tool_version
from harness.utils.cache import get_or_build_entry
from harness.utils.hashing import hash_values

ROOT_CACHE_KIND = "roots"
EMPTY_DIRECTORY_NAME = "empty"
"""The name of every directory that is mounted over a path to mask it."""
TOOLCHAIN_MOUNT_POINT = "/opt/toolchain"
SYSTEM_DIRECTORIES = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
SYSTEM_PREFIXES = (Path("/usr"), Path("/usr/local"))
SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/local/sbin", "/usr/sbin", "/sbin")
PUBLIC_ETC_PATTERNS = (
    "alternatives",
    "ld.so.cache",
    "ld.so.conf*",
    "os-release",
    "debian_version",
    "mime.types",
    "protocols",
    "services",
    "fonts",
    "terminfo",
    "locale.alias",
    "java-*",
    "maven",
    "python3*",
    "perl",
    "postgresql-common",
    "ssl/certs",
    "ssl/openssl.cnf",
    "pki/tls/certs",
    "pki/ca-trust/extracted",
)
CACHE_KEY_ETC_PATTERNS = ("ld.so.cache", "ssl/certs")
"""Modifying one of these invalidates the cached copy of /etc."""
SANDBOX_ETC_FILES = {
    "passwd": f"root:x:0:0::/nonexistent:/bin/sh\nagent:x:{SANDBOX_UID}:{SANDBOX_UID}::{HOME_PATH}:/bin/bash\n",
    "group": f"root:x:0:\nagent:x:{SANDBOX_UID}:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    "hostname": "sandbox\n",
    "resolv.conf": "",
}
GLOBAL_PACKAGE_PATTERNS = ("lib*/python3*/*-packages", "lib/node_modules")
NODE_PACKAGE_MANAGERS = ("npm", "corepack", "pnpm", "yarn")


def build_host_root(
    command_tokens: AbstractSet[str], toolchain: tuple[Path, ...], executables: Mapping[str, Path] | None = None
) -> RootFilesystem:
    """Return a root with the default tools, the tools among `command_tokens`, and the `toolchain` directories.

    `command_tokens` are the words of a repository's commands. `executables`, if given, replace the tools on the
    caller's PATH. Builds a cache entry on first use.
    """
    if executables is None:
        executables = find_required_tools(command_tokens)
    cache_entry = _get_or_build_root_entry(executables)

    system_directories = [Path(path) for path in SYSTEM_DIRECTORIES if os.path.exists(path)]
    symlinks = [(str(path), os.readlink(path)) for path in system_directories if path.is_symlink()]
    tool_prefixes = [get_installation_path(executable) for executable in executables.values()]
    prefixes = list(dict.fromkeys([*tool_prefixes, *SYSTEM_PREFIXES]))

    root = RootFilesystem(
        mounts=tuple(_list_root_mounts(system_directories, prefixes, cache_entry)),
        symlinks=tuple(symlinks),
        env={"PATH": _build_search_path(prefixes)},
        identity=read_tool_versions(executables),
        etc_directory=cache_entry / "etc",
        host_toolchain=(frozenset(executables), toolchain),
    )
    return root.with_toolchain(toolchain)


def read_tool_versions(executables: Mapping[str, Path]) -> tuple[str, ...]:
    """Return the operating system's name, then `NAME: VERSION` for each of `executables`. May build a cache entry."""
    return tuple((_get_or_build_root_entry(executables) / "versions").read_text().splitlines())


def _list_root_mounts(system_directories: Sequence[Path], prefixes: Sequence[Path], cache_entry: Path) -> list[Mount]:
    mounts = [Mount(directory, str(directory)) for directory in system_directories if not directory.is_symlink()]
    for prefix in prefixes:
        if not any(prefix.is_relative_to(directory) for directory in system_directories):
            mounts.append(Mount(prefix, str(prefix)))

    # The host's global packages may include a later release of the repository under trial.
    for prefix in filter(Path.is_dir, prefixes):
        for package_directory in _iter_global_package_directories(prefix):
            mounts.append(Mount(cache_entry / EMPTY_DIRECTORY_NAME, str(package_directory)))

    mounts.append(Mount(cache_entry / "etc", "/etc"))
    mounts.append(Mount(cache_entry / "bin", TOOLCHAIN_MOUNT_POINT))
    return mounts


def _iter_global_package_directories(prefix: Path) -> Iterator[Path]:
    """Yield the non-empty Python package directories under `prefix`, and its Node packages except package managers."""
    directories = {path.resolve() for path in _expand_patterns(prefix, GLOBAL_PACKAGE_PATTERNS)}
    for directory in sorted(directories):
        if directory.name == "node_modules":
            for package in directory.iterdir():
                if package.name not in NODE_PACKAGE_MANAGERS and package.is_dir() and not package.is_symlink():
                    yield package
        elif any(directory.iterdir()):
            yield directory


def _build_search_path(prefixes: Sequence[Path]) -> str:
    bin_directories = [str(prefix / "bin") for prefix in prefixes if prefix.is_dir()]
    tool_directories = [directory for directory in bin_directories if directory not in SYSTEM_PATH]
    return ":".join([TOOLCHAIN_MOUNT_POINT, *tool_directories, *SYSTEM_PATH])


def _get_or_build_root_entry(executables: Mapping[str, Path]) -> Path:
    """Return the cache entry that holds the root's /etc, tool symlinks, mask directory and `versions` file."""
    input_paths = [*executables.values(), *_expand_patterns(Path("/etc"), CACHE_KEY_ETC_PATTERNS)]
    modification_times = [(str(path), path.stat().st_mtime_ns) for path in input_paths]
    cache_key = hash_values(SANDBOX_ETC_FILES, modification_times)
    return get_or_build_entry(ROOT_CACHE_KIND, cache_key, lambda entry: _write_root_entry(entry, executables))


def _write_root_entry(cache_entry: Path, executables: Mapping[str, Path]) -> None:
    _write_etc_directory(cache_entry / "etc")
    (cache_entry / EMPTY_DIRECTORY_NAME).mkdir()

    bin_directory = cache_entry / "bin"
    bin_directory.mkdir()
    for name, executable in executables.items():
        (bin_directory / name).symlink_to(executable)
    if "python3" in executables:
        (bin_directory / "python").symlink_to(executables["python3"])

    # These lines are `RootFilesystem.identity`, which is hashed and parsed, so their format must not change.
    version_lines = [platform.freedesktop_os_release().get("PRETTY_NAME", "Linux")]
    version_lines += [f"{name}: {query_tool_version(name, executable)}" for name, executable in executables.items()]
    (cache_entry / "versions").write_text("\n".join(version_lines))


def _write_etc_directory(etc_directory: Path) -> None:
    """Create an /etc with what programs need to start, and with none of the host's accounts, keys or addresses."""
    etc_directory.mkdir()
    for source in _expand_patterns(Path("/etc"), PUBLIC_ETC_PATTERNS):
        destination = etc_directory / source.relative_to("/etc")
        destination.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, destination, symlinks=True, ignore=_list_private_names)
        elif source.exists():
            shutil.copy(source, destination)

    for name, text in SANDBOX_ETC_FILES.items():
        (etc_directory / name).write_text(text)


def _list_private_names(directory: str, names: list[str]) -> list[str]:
    """Return the `names` that are not world-readable, and Maven's settings.xml, which may hold credentials.

    When bakeoff runs as root, the fork's uid maps to root, so file modes would not protect these files.
    """
    private_names = []
    for name in names:
        if name == "settings.xml" or not Path(directory, name).lstat().st_mode & stat.S_IROTH:
            private_names.append(name)
    return private_names


def _expand_patterns(directory: Path, patterns: Sequence[str]) -> list[Path]:
    return [path for pattern in patterns for path in directory.glob(pattern)]
