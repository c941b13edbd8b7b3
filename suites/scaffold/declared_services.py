"""Tools that stand in for the service containers of the repository's own test job."""

import glob
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from harness.protocol.services import BUILTIN_SERVICES, SERVICE_OPTION_PATTERN
from harness.sandbox.host_root import SYSTEM_PATH
from harness.sandbox.host_tools import get_installation_path
from suites.scaffold.declarations.containers import read_service
from suites.scaffold.declarations.documents import get_mapping, parse_yaml_mapping
from suites.scaffold.declarations.model import DeclaredCommand, DeclaredJob, DeclaredService, JobKind
from suites.scaffold.declarations.shell import join_directory
from suites.scaffold.declared_steps import build_declared_variables, find_test_job
from suites.scaffold.ecosystem import Ecosystem, EcosystemTool
from suites.scaffold.package_tree import PackageTree

IMAGE_REGEX_BY_SERVICE = {
    "postgres": r"postgres(ql)?|postgis|pgvector|timescaledb",
    "redis": r"redis(-server|-stack(-server)?)?|valkey",
    "mysql": r"mysql(-server)?|mariadb",
    "memcached": r"memcached",
}
"""Each matches the last component of an image's name, or the name of a system service."""
COMPOSE_FILE_NAMES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")
POSTGRES_PROGRAM_GLOBS = ("/usr/lib/postgresql/*/bin/postgres", "/usr/pgsql-*/bin/postgres")
HOST_VARIABLE_PATTERN = re.compile(r"(?i).*(HOST|HOSTNAME|SERVER)")
LOOPBACK_ADDRESS = "127.0.0.1"


def list_declared_service_tools(tree: PackageTree, ecosystem: Ecosystem) -> list[EcosystemTool]:
    """Return the alternative ways to start the services of the test job, with its variables, best first.

    The first has every service that is built in. If the host lacks the program of one, its recipes fail with that
    error, and the second has only the others. They are `optional` if the job's file also tests with SQLite, or
    defines a container, whose services the tests may not use.
    """
    test_job = find_test_job(tree, ecosystem)
    if test_job is None:
        return []

    job, _ = test_job
    job_env = (build_declared_variables(tree, ecosystem) or EcosystemTool()).env
    declared_services = [*job.services, *_iter_started_services(tree, job)]
    service_by_name: dict[str, DeclaredService] = {}
    for service in declared_services:
        if name := _find_builtin_name(service.image):
            service_by_name.setdefault(name, service)

    program_by_name = {name: _find_host_program(name) for name in service_by_name}
    available_names = tuple(name for name, program in program_by_name.items() if program)
    is_optional = job.kind == JobKind.CONTAINER or "sqlite" in tree.tree.read_text(job.path).lower()
    tools = []
    for names in filter(None, dict.fromkeys([tuple(service_by_name), available_names])):
        settings: dict[str, object] = {"services": {name: _read_options(name, service_by_name[name]) for name in names}}
        programs = [program for name in names if (program := program_by_name[name])]
        if toolchain := _list_toolchain_directories(programs):
            settings["toolchain"] = toolchain

        label = " and ".join(names)
        omitted_names = [
            service.name for service in declared_services if _find_builtin_name(service.image) not in names
        ]
        if omitted_names:
            label += f" but not {' or '.join(dict.fromkeys(omitted_names))}"
        env = _redirect_to_loopback(job_env, [service_by_name[name].name for name in names])
        tools.append(EcosystemTool(name=label, env=env, settings=settings, optional=is_optional))
    return tools


def _find_builtin_name(image: str) -> str | None:
    image_name = re.split("[:@]", image.rpartition("/")[2])[0]
    return next((name for name, regex in IMAGE_REGEX_BY_SERVICE.items() if re.fullmatch(regex, image_name)), None)


def _iter_started_services(tree: PackageTree, job: DeclaredJob) -> Iterator[DeclaredService]:
    """Yield the services that the commands of `job` start, with Compose or with the system's service manager."""
    for command in job.list_commands(r"docker[ -]compose( \S+)*? up"):
        yield from _iter_compose_services(tree, command)
    for command in job.list_commands(r"systemctl start \S+|service \S+ start"):
        name = command.text.split()[2 if command.matches("systemctl") else 1].removesuffix(".service")
        yield DeclaredService(name, name)


def _iter_compose_services(tree: PackageTree, command: DeclaredCommand) -> Iterator[DeclaredService]:
    file_names = re.findall(r" (?:-f|--file)[ =](\S+)", command.text) or COMPOSE_FILE_NAMES
    for file_name in file_names:
        document = parse_yaml_mapping(tree.tree.read_text(join_directory(command.directory, file_name)))
        definitions = get_mapping(document, "services")
        for name in [name for name in definitions if name in command.arguments] or definitions:
            service = read_service(name, definitions[name])
            if service.image:
                yield service


def _read_options(name: str, service: DeclaredService) -> dict[str, object]:
    """Return the `ServiceOptions` that differ from the defaults, from the variables that the official images read."""
    env = service.env
    values: dict[str, str | None] = {}
    if name == "postgres":
        values["user"] = env.get("POSTGRES_USER")
        values["database"] = env.get("POSTGRES_DB", values["user"])
        values = {key: value for key, value in values.items() if value != "postgres"}
    elif name == "mysql":
        env = {key.replace("MARIADB_", "MYSQL_"): value for key, value in env.items()}
        values["user"] = env.get("MYSQL_USER")
        values["password"] = env.get("MYSQL_PASSWORD") or env.get("MYSQL_ROOT_PASSWORD")
        values["database"] = env.get("MYSQL_DATABASE")

    options: dict[str, object] = {
        key: value for key, value in values.items() if value and re.fullmatch(SERVICE_OPTION_PATTERN, value)
    }
    default_port = BUILTIN_SERVICES[name].default_port
    for port_mapping in service.ports:
        match = re.fullmatch(rf"(?:.*:)?(\d{{4,5}}):{default_port}(?:/tcp)?", port_mapping)
        if match and int(match[1]) != default_port:
            options["port"] = int(match[1])
    return options


def _redirect_to_loopback(env: Mapping[str, str], host_names: Sequence[str]) -> dict[str, str]:
    """Return `env` with each of `host_names` replaced where it is a host, since a fork has only its loopback."""
    alternatives = "|".join(map(re.escape, host_names))
    url_host_pattern = re.compile(rf"(://(?:[^/@]*@)?)(?:{alternatives})(?=(?::\d+)?(?:[/?]|$))")
    redirected_env = {}
    for name, value in env.items():
        if HOST_VARIABLE_PATTERN.fullmatch(name) and value in host_names:
            value = LOOPBACK_ADDRESS
        redirected_env[name] = url_host_pattern.sub(rf"\g<1>{LOOPBACK_ADDRESS}", value)
    return redirected_env


def _find_host_program(service_name: str) -> str | None:
    """Return the server's path, from the directories that a fork has or else from the caller's PATH."""
    program = BUILTIN_SERVICES[service_name].program
    packaged_paths = [path for pattern in POSTGRES_PROGRAM_GLOBS for path in glob.glob(pattern)]
    if service_name == "postgres" and packaged_paths:
        return packaged_paths[0]
    return shutil.which(program, path=os.pathsep.join(SYSTEM_PATH)) or shutil.which(program)


def _list_toolchain_directories(programs: Sequence[str]) -> list[str]:
    """Return the installations of `programs` that a fork has only if `toolchain` names them."""
    paths = [get_installation_path(Path(program).resolve()) for program in programs]
    return list(dict.fromkeys(str(path) for path in paths if path.is_dir() and not path.is_relative_to("/usr")))
