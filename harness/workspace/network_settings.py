"""The user's proxy, CA and package index settings. The fork that runs `setup` sees them; no other fork does."""

import configparser
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from harness.git.changes import create_directories
from harness.git.trees import list_parent_directories
from harness.sandbox.base import HOME_PATH, Mount, RootFilesystem

NETWORK_VARIABLE_PATTERN = re.compile(
    r"(?i)(https?|all|no)_proxy|ssl_cert_(file|dir)|(requests|curl)_ca_bundle|node_extra_ca_certs|git_ssl_ca(info|path)"
    r"|pip_(cert|client_cert|config_file|(extra_)?index_url|find_links|trusted_host|proxy|no_index)"
    r"|uv_(index.*|extra_index_url|default_index|find_links|native_tls|system_certs|insecure_host|no_index)"
    r"|poetry_(http_basic|repositories|certificates)_.*|(npm_config|yarn|corepack)_.*(registry|cafile|proxy|auth).*"
    r"|npm_token|go(proxy|private|noproxy|nosumdb|sumdb)|cargo_(http|registries|net)_.*"
)
SYSTEM_CONFIG_FILES = (
    "resolv.conf", "hosts", "pip.conf", "xdg/pip/pip.conf", "uv/uv.toml", "npmrc", "maven/settings.xml",
)  # fmt: skip
"""Paths relative to /etc."""
HOME_CONFIG_FILES = (
    ".netrc", ".pip/pip.conf", ".config/pip/pip.conf", ".config/uv/uv.toml", ".config/pypoetry/auth.toml", ".npmrc",
    ".yarnrc", ".yarnrc.yml", ".cargo/config.toml", ".m2/settings.xml", ".gradle/gradle.properties", ".config/go/env",
)  # fmt: skip
"""Paths relative to the user's home directory."""
SYSTEM_CA_BUNDLE = Path("/etc/ssl/certs/ca-certificates.crt")
ABSOLUTE_PATH_PATTERN = re.compile(r"(?:^|[\s=\"',]|file://)(/[\w.+@-][^\s\"',<>]*)")
SECRET_PATTERN = re.compile(
    r"(?i)://[^/\s:@]*:([^/\s@]{8,})@|(?:token|password|secret|_key)\w*[ =:>\"']+([^\s\"'<$]{8,})"
)
UV_VARIABLE_BY_PIP_OPTION = {"cert": "SSL_CERT_FILE", "proxy": "ALL_PROXY", "trusted_host": "UV_INSECURE_HOST"}
UV_VARIABLE_BY_PIP_INDEX_OPTION = {"index_url": "UV_INDEX_URL", "extra_index_url": "UV_EXTRA_INDEX_URL"}
UV_SYSTEM_CERTIFICATE_VARIABLES = {"UV_SYSTEM_CERTS": "1", "UV_NATIVE_TLS": "1"}
"""The name of this setting depends on the version of uv."""


@dataclass(frozen=True)
class NetworkSettings:
    """The variables and mounts that give a fork the user's network settings, and the credentials in them."""

    env: dict[str, str]
    mounts: list[Mount]
    secrets: set[str]

    def redact_secrets(self, text: str) -> str:
        """Return `text` with every credential replaced by `[secret]`."""
        for secret in self.secrets:
            text = text.replace(secret, "[secret]")
        return text


def prepare_network_settings(
    extra_variable_names: Sequence[str], scratch_directory: Path, root: RootFilesystem | None = None
) -> NetworkSettings:
    """Collect the host's network variables, its configuration files, and the files to which those refer.

    A copy of the /etc of `root` is written to `scratch_directory`, which must outlive the fork.
    """
    host_env = {
        name: value
        for name, value in os.environ.items()
        if NETWORK_VARIABLE_PATTERN.fullmatch(name) or name in extra_variable_names
    }
    env = _translate_pip_settings_for_uv(host_env) | host_env
    system_files = [path for path in _list_system_config_paths() if os.access(path, os.R_OK)]
    home_files = [path for path in _list_home_config_paths() if os.access(path, os.R_OK)]
    settings_text = _concatenate_settings(env, [*system_files, *home_files])

    etc_copy = scratch_directory / "etc"
    etc_copy.mkdir()
    if root:
        shutil.copytree(root.etc_directory, etc_copy, symlinks=True, dirs_exist_ok=True)

    mounts = [Mount(etc_copy, "/etc")]
    mounts += [Mount(path, f"{HOME_PATH}/{path.relative_to(Path.home())}") for path in home_files]
    for path in sorted({*system_files, *_find_referenced_paths(settings_text), SYSTEM_CA_BUNDLE}):
        if _is_too_broad_to_expose(path):
            continue
        if not path.is_relative_to("/etc"):
            mounts.append(Mount(path, str(path)))
        elif path.is_file():
            _copy_etc_file(path, etc_copy)
    return NetworkSettings(env, mounts, _extract_secrets(settings_text))


def _list_system_config_paths() -> list[Path]:
    return [Path("/etc", name) for name in SYSTEM_CONFIG_FILES]


def _list_home_config_paths() -> list[Path]:
    return [Path.home() / name for name in HOME_CONFIG_FILES]


def _translate_pip_settings_for_uv(env: Mapping[str, str]) -> dict[str, str]:
    """Return uv's variables for the user's pip settings.

    uv reads none of pip's settings, and without them would request a company's private packages from the public index.
    """
    config_paths = _list_system_config_paths() + _list_home_config_paths()
    has_uv_index_variable = any(re.fullmatch("UV_(DEFAULT_)?INDEX(_URL)?", name) for name in env)
    has_uv_config_file = any(path.name == "uv.toml" and path.exists() for path in config_paths)
    variable_by_option = dict(UV_VARIABLE_BY_PIP_OPTION)
    if not has_uv_index_variable and not has_uv_config_file:
        variable_by_option |= UV_VARIABLE_BY_PIP_INDEX_OPTION

    pip_options = _read_pip_options([path for path in config_paths if path.name == "pip.conf"], env)
    uv_env = dict(UV_SYSTEM_CERTIFICATE_VARIABLES)
    for option, variable in variable_by_option.items():
        if option in pip_options:
            uv_env[variable] = " ".join(pip_options[option].split())
    if "UV_EXTRA_INDEX_URL" in uv_env:
        uv_env["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # pip selects the best version across all indexes
    return uv_env


def _read_pip_options(config_paths: Sequence[Path], env: Mapping[str, str]) -> dict[str, str]:
    """Return pip's options by snake_case name. As in pip, variables override files."""
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    with suppress(configparser.Error, UnicodeError):
        parser.read([*config_paths, env.get("PIP_CONFIG_FILE", "")])

    options = {}
    for section in parser.sections():
        for key, value in parser[section].items():
            options[key.replace("-", "_")] = value
    for name, value in env.items():
        if name.startswith("PIP_"):
            options[name.removeprefix("PIP_").lower()] = value
    return options


def _concatenate_settings(env: Mapping[str, str], config_files: Sequence[Path]) -> str:
    """Return the variables as `NAME=value` lines, followed by the files' content, without comment lines."""
    texts = [f"{name}={value}" for name, value in env.items()]
    texts += [path.read_text(errors="replace") for path in config_files]

    lines = []
    for text in texts:
        lines += [line for line in text.splitlines() if not line.lstrip().startswith("#")]
    return "\n".join(lines)


def _find_referenced_paths(settings_text: str) -> set[Path]:
    """Return the readable absolute paths in the settings, such as certificates and wheel directories."""
    paths = {Path(path) for path in ABSOLUTE_PATH_PATTERN.findall(settings_text) if os.access(path, os.R_OK)}
    # A local package index, `simple/`, links to files in its parent directory.
    return {path.parent if path.name == "simple" else path for path in paths}


def _is_too_broad_to_expose(path: Path) -> bool:
    """Return whether `path` contains the user's home directory, or is at the top level of the file system."""
    return Path.home().is_relative_to(path) or len(path.parts) < 3


def _copy_etc_file(path: Path, etc_copy: Path) -> None:
    """Copy a file of the host's /etc into `etc_copy`. Replace an image's symlinks, which would resolve on the host."""
    relative_path = path.relative_to("/etc")
    create_directories(etc_copy, list_parent_directories(str(relative_path)))
    destination = etc_copy / relative_path
    destination.unlink(missing_ok=True)
    shutil.copy(path, destination)


def _extract_secrets(settings_text: str) -> set[str]:
    """Return the passwords and tokens in the settings, both as written and percent-decoded."""
    secrets = {url_password or token for url_password, token in SECRET_PATTERN.findall(settings_text)}
    return secrets | set(map(unquote, secrets))
