"""The checks of `bakeoff doctor`. Each performs the real operation, so that it fails here and not during a trial."""

import re
import shutil
import ssl
import sys
import urllib.request
from collections.abc import Callable, Iterator
from functools import partial
from http import HTTPStatus
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit

from harness.agents.launch import prepare_launch
from harness.errors import BakeoffError, InfrastructureError, convert_os_error
from harness.git.commands import run_git_as_user
from harness.git.linked_content import list_missing_linked_content
from harness.protocol.repository import Repository
from harness.protocol.sandbox import SandboxSettings
from harness.sandbox.backends import build_repository_host_root, open_sandbox
from harness.sandbox.base import WORKSPACE_PATH, ForkSpec
from harness.trial import Trial
from harness.utils.cache import create_scratch_directory, get_cache_directory
from harness.utils.diagnostic_check import DiagnosticCheck
from harness.utils.subprocesses import run_subprocess
from harness.utils.text import strip_url_credentials, truncate_list
from harness.workspace.factory import WorkspaceBase, WorkspaceFactory
from harness.workspace.network_settings import prepare_network_settings

MIN_GIT_VERSION = (2, 31)
BYTES_PER_GIGABYTE = 1024**3
MIN_FREE_CACHE_BYTES = 2 * BYTES_PER_GIGABYTE
FORK_TIMEOUT_SECONDS = 60
INDEX_TIMEOUT_SECONDS = 15
MAX_FORK_LOG_BYTES = 500
MAX_LISTED_PATHS = 5
PROXY_ERROR_STATUSES = (
    HTTPStatus.PROXY_AUTHENTICATION_REQUIRED,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)
CA_BUNDLE_VARIABLE_PATTERN = re.compile(
    r"(?i)ssl_cert_file|\w+_ca_bundle|node_extra_ca_certs|git_ssl_cainfo|pip_cert|\w+_cafile"
)
PACKAGE_INDEX_VARIABLE_PATTERN = re.compile(
    r"(?i)(pip|uv)_(extra_)?index_url|uv_(default_)?index|(npm_config|yarn)_registry|goproxy"
)
URL_PATTERN = re.compile(r"https?://[^\s,|]+")


def run_diagnostic_check(name: str, probe: Callable[[], str]) -> DiagnosticCheck:
    """Call `probe`, which returns the detail of a passed check. A `BakeoffError` or `OSError` fails the check."""
    try:
        return DiagnosticCheck(name, True, probe())
    except BakeoffError as error:
        return DiagnosticCheck(name, False, error.cause, error.next_step)
    except OSError as os_error:
        converted_error = convert_os_error(os_error)
        return DiagnosticCheck(name, False, converted_error.cause, converted_error.next_step)


def run_machine_checks(limits: SandboxSettings, ray_address: str | None) -> Iterator[DiagnosticCheck]:
    """Check git, the cache's disk, the sandbox and the PDF libraries."""
    yield run_diagnostic_check("git", _probe_git_version)
    yield run_diagnostic_check("cache", _probe_cache_space)
    yield run_diagnostic_check("sandbox", partial(_probe_sandbox, limits, ray_address))
    yield run_diagnostic_check("pdf", _probe_pdf_libraries)


def _probe_git_version() -> str:
    version_line = run_git_as_user("--version").decode().strip()
    version = tuple(map(int, re.findall(r"\d+", version_line)[:2]))
    if version < MIN_GIT_VERSION:
        minimum_version = ".".join(map(str, MIN_GIT_VERSION))
        raise InfrastructureError(
            f"This is {version_line}.", f"Install git {minimum_version} or later.", code="git_too_old"
        )
    return version_line


def _probe_cache_space() -> str:
    with create_scratch_directory() as directory:
        free_bytes = shutil.disk_usage(directory).free
    detail = f"{free_bytes / BYTES_PER_GIGABYTE:.1f} GB free in {get_cache_directory()}"
    if free_bytes < MIN_FREE_CACHE_BYTES:
        raise InfrastructureError(
            f"Only {detail}.",
            "Run `bakeoff cache prune`, or set BAKEOFF_CACHE to a larger disk.",
            code="cache_space_low",
        )
    return detail


def _probe_sandbox(limits: SandboxSettings, ray_address: str | None) -> str:
    """Check that a fork runs as the user `agent`, reads its lower layer, and does not write to it."""
    sandbox = open_sandbox(limits, ray_address)
    root = build_repository_host_root(Repository(source=".", test="true"))
    with create_scratch_directory() as layer:
        (layer / "file").write_text("frozen\n")
        with sandbox.create_fork(ForkSpec(root, {WORKSPACE_PATH: [layer]}, limits)) as fork:
            command = "echo forked >> file && cat file && id -un"
            result = fork.run_command(command, env={}, cwd=WORKSPACE_PATH, timeout=FORK_TIMEOUT_SECONDS)
        is_layer_unchanged = (layer / "file").read_text() == "frozen\n"

    if result.stdout.split() != [b"frozen", b"forked", b"agent"] or not is_layer_unchanged:
        raise InfrastructureError(
            f"A fork did not work: {result.format_log(MAX_FORK_LOG_BYTES)}",
            "Try another `sandbox.backend`.",
            code="fork_check_failed",
        )
    copy_note = ", as a full copy" if fork.is_full_copy else ""
    return f"{limits.backend} ran a fork{copy_note} in {result.seconds * 1000:.0f} ms"


def _probe_pdf_libraries() -> str:
    result = run_subprocess([sys.executable, "-I", "-c", "import weasyprint"], allowed_exit_codes=None)
    if result.returncode:
        raise InfrastructureError(
            "The libraries that write report.pdf do not load.",
            "Run `apt-get install libpango-1.0-0 libpangoft2-1.0-0 libharfbuzz-subset0`, or `brew install pango`.",
            code="pdf_libraries_missing",
        )
    return "its libraries load"


def run_network_checks() -> Iterator[DiagnosticCheck]:
    """Check the CA bundles and package indexes that the user's settings name. No other host is contacted."""
    with create_scratch_directory() as directory:
        env = prepare_network_settings((), directory).env

    ssl_context = ssl.create_default_context()
    ca_bundles = {value for name, value in env.items() if CA_BUNDLE_VARIABLE_PATTERN.fullmatch(name) and value}
    for ca_bundle in sorted(ca_bundles):
        yield run_diagnostic_check("certificates", partial(_load_ca_bundle, ssl_context, ca_bundle))

    index_urls: list[str] = []
    for name in filter(PACKAGE_INDEX_VARIABLE_PATTERN.fullmatch, env):
        index_urls += map(strip_url_credentials, URL_PATTERN.findall(env[name]))
    for url in dict.fromkeys(index_urls):
        yield run_diagnostic_check("package index", partial(_probe_package_index, ssl_context, url))


def _load_ca_bundle(ssl_context: ssl.SSLContext, ca_bundle: str) -> str:
    try:
        ssl_context.load_verify_locations(ca_bundle)
    except OSError as error:
        raise InfrastructureError(
            f"{ca_bundle}: {error.strerror}", "Name a PEM file that holds your company's CA.", code="invalid_ca_file"
        ) from None
    return ca_bundle


def _probe_package_index(ssl_context: ssl.SSLContext, url: str) -> str:
    route = _describe_route(url)
    request = urllib.request.Request(url, method="HEAD")
    try:
        urllib.request.urlopen(request, timeout=INDEX_TIMEOUT_SECONDS, context=ssl_context).close()
    except HTTPError as error:
        # Other statuses pass: an index need not serve its root page, and `setup` reveals a wrong password.
        if error.code in PROXY_ERROR_STATUSES:
            raise InfrastructureError(
                f"{route}: {error}", "Check the proxy's address and password.", code="proxy_failed"
            ) from None
    except (OSError, ValueError) as error:
        underlying_error = error.reason if isinstance(error, URLError) else error
        if isinstance(underlying_error, ssl.SSLCertVerificationError):
            raise InfrastructureError(
                f"{route}: {error}",
                "Set SSL_CERT_FILE to a file with your company's CA.",
                code="certificate_not_trusted",
            ) from None
        raise InfrastructureError(
            f"{route}: {error}", "Check that address, HTTPS_PROXY and NO_PROXY.", code="package_index_unreachable"
        ) from None
    return route


def _describe_route(url: str) -> str:
    """Return `url`, followed by the proxy that urllib uses for it, if any."""
    url_parts = urlsplit(url)
    proxy_url = urllib.request.getproxies().get(url_parts.scheme)
    if not proxy_url or urllib.request.proxy_bypass(url_parts.netloc):
        return url
    return f"{url}, through the proxy {strip_url_credentials(proxy_url)}"


def run_repository_checks(
    workspace_factory: WorkspaceFactory, name: str, list_setup_commits: Callable[[str], list[str]]
) -> Iterator[DiagnosticCheck]:
    """Check the history, submodules, LFS objects, image, `setup` and `build` of the repository `name`.

    `list_setup_commits(commit)` returns the commits at which mining would run `setup` for `commit`. The check uses
    the first, so that mining can reuse its environment. A check whose prerequisite failed is skipped.
    """
    repository = workspace_factory.get_repository(name)

    def resolve_head() -> str:
        return workspace_factory.get_mirror(name).resolve_commit(repository.branch)

    history_check = run_diagnostic_check(f"{name}: history", lambda: f"at {resolve_head()[:10]}")
    yield history_check
    if not history_check.ok:
        return

    head = resolve_head()
    yield run_diagnostic_check(
        f"{name}: submodules and LFS", partial(_probe_linked_content, workspace_factory, name, head)
    )

    if repository.image:
        image_check = run_diagnostic_check(f"{name}: image", lambda: "; ".join(workspace_factory.get_root(name).notes))
        yield image_check
        if not image_check.ok:
            return

    def probe_setup_and_build() -> str:
        base = WorkspaceBase(name, head, list_setup_commits(head)[0])
        with workspace_factory.open_workspace(base) as workspace:
            if repository.services:  # Any command starts the services.
                workspace.run_in_package("true")
        return "; ".join(["the newest commit is ready to test", *workspace_factory.get_root(name).identity])

    yield run_diagnostic_check(f"{name}: setup and build", probe_setup_and_build)


def _probe_linked_content(workspace_factory: WorkspaceFactory, name: str, head: str) -> str:
    missing_paths = list_missing_linked_content(workspace_factory.get_mirror(name).get_tree(head))
    if missing_paths:
        source = strip_url_credentials(workspace_factory.get_repository(name).source)
        raise InfrastructureError(
            f"Tests that need these will not run: {', '.join(truncate_list(missing_paths, MAX_LISTED_PATHS))}",
            f"In {source}, run `git submodule update --init --recursive` and `git lfs fetch --all`.",
            code="linked_content_missing",
        )
    return "nothing is missing"


def run_agent_check(trial: Trial, agent_name: str) -> DiagnosticCheck:
    """Check that the agent can be launched: its settings, package and keys. The agent is not run."""
    return run_diagnostic_check(f"agent {agent_name}", partial(_probe_agent, trial, agent_name))


def _probe_agent(trial: Trial, agent_name: str) -> str:
    launch = prepare_launch(trial, agent_name)
    return f"configuration {launch.configuration_hash[:12]}"
