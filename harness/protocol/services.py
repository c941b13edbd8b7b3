"""A repository's `services`, and the commands of the built-in ones."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, Field

from harness.protocol.fields import ConfigName, ConfigSection, Duration, EnvironmentVariables

SERVICE_OPTION_PATTERN = r"^\w[\w.+-]*$"
"""A value that needs no quoting in a shell line, an SQL string or a URL."""
POSTGRES_PATH_ASSIGNMENT = 'PATH="$(ls -dv /usr/lib/postgresql/*/bin /usr/pgsql-*/bin 2>/dev/null | tail -n 1):$PATH"'


class ServiceOptions(ConfigSection):
    """The parameters of a built-in service. They are not dumped, since its commands and variables contain them."""

    port: Annotated[int | None, Field(ge=1024, le=65535, exclude=True)] = None
    """For a built-in service, instead of its usual port."""
    user: Annotated[str | None, Field(pattern=SERVICE_OPTION_PATTERN, exclude=True)] = None
    """For `postgres` and `mysql`, an account with all privileges."""
    password: Annotated[str | None, Field(pattern=SERVICE_OPTION_PATTERN, exclude=True)] = None
    """For `mysql`, the password of `user` and of root. `postgres` accepts any."""
    database: Annotated[str | None, Field(pattern=SERVICE_OPTION_PATTERN, exclude=True)] = None
    """For `postgres` and `mysql`, an empty database to create."""


class Service(ServiceOptions):
    """A process that a repository's tests need, such as a database."""

    start: str
    """A shell line that runs it on the fork's loopback. `$BAKEOFF_SERVICE_DIR` is an empty directory for its data."""
    ready: str
    """A shell line that succeeds once it can be used."""
    env: EnvironmentVariables = {}
    """Variables for every command, such as its address."""
    timeout: Duration = 60
    """How long it may take to become ready."""


class BuiltinService(NamedTuple):
    """A service that its name alone selects."""

    program: str
    """The server's executable."""
    default_port: int
    build_settings: Callable[[int, ServiceOptions], dict[str, object]]
    """Returns the `Service` settings for a port and the other options."""


# These settings are part of the hashes of repositories that use them, so they must not be reformatted. No service may
# gain `env`, which would be merged into a stored definition with the same name.
def _build_postgres_settings(port: int, options: ServiceOptions) -> dict[str, object]:
    user = options.user or "postgres"
    database = options.database or "postgres"
    steps = ['cd "$BAKEOFF_SERVICE_DIR"', f"initdb -D data -U {user} -A trust -E UTF8 --no-sync"]
    if database != "postgres":
        steps.append(f"""echo 'CREATE DATABASE "{database}"' | postgres --single -D data -F postgres""")
    steps.append(f'exec postgres -D data -F -p {port} -h 127.0.0.1 -k "$PWD"')

    env = {"PGHOST": "127.0.0.1", "PGUSER": user, "DATABASE_URL": f"postgresql://{user}@127.0.0.1:{port}/{database}"}
    if options.port:
        env["PGPORT"] = str(port)
    return {
        "start": f"{POSTGRES_PATH_ASSIGNMENT}; {' && '.join(steps)}",
        "ready": f"{POSTGRES_PATH_ASSIGNMENT}; pg_isready -h 127.0.0.1 -p {port} -U {user}",
        "env": env,
    }


def _build_redis_settings(port: int, options: ServiceOptions) -> dict[str, object]:
    server_option = f" --port {port}" if options.port else ""
    client_option = f" -p {port}" if options.port else ""
    return {
        "start": f'exec redis-server --bind 127.0.0.1{server_option} --save "" --dir "$BAKEOFF_SERVICE_DIR"',
        "ready": f"redis-cli{client_option} ping | grep PONG",
        "env": {"REDIS_URL": f"redis://127.0.0.1:{port}/0"},
    }


def _build_mysql_settings(port: int, options: ServiceOptions) -> dict[str, object]:
    """The commands work with MySQL and with MariaDB, which initializes its data with another program."""
    user = options.user or "root"
    password = options.password or ""
    database = options.database or "test"
    statements = [f"CREATE DATABASE IF NOT EXISTS \\`{database}\\`;"]
    for account in dict.fromkeys(["'root'@'%'", f"'{user}'@'%'"]):
        statements += [f"CREATE USER {account} IDENTIFIED BY '{password}';", f"GRANT ALL ON *.* TO {account};"]
    # An account for a specific host would take precedence over those for any host.
    statements.append("DROP USER IF EXISTS 'root'@'127.0.0.1';")

    quoted_statements = " ".join(f'"{statement}"' for statement in statements)
    common_options = '--no-defaults --datadir="$PWD/data" --skip-name-resolve'
    steps = [
        'cd "$BAKEOFF_SERVICE_DIR"',
        f"printf '%s\\n' {quoted_statements} > init.sql",
        f"if mysqld --version | grep MariaDB; then mariadb-install-db {common_options};"
        f" else mysqld {common_options} --initialize-insecure; fi",
        f'exec mysqld {common_options} --bind-address=127.0.0.1 --port={port} --socket="$PWD/socket"'
        ' --init-file="$PWD/init.sql"',
    ]
    return {
        "start": " && ".join(steps),
        "ready": f"mysql --no-defaults -h 127.0.0.1 -P {port} -u {user} --password={password} -e 'SELECT 1' {database}",
    }


def _build_memcached_settings(port: int, options: ServiceOptions) -> dict[str, object]:
    """It has no client program, so `ready` looks for the listening socket."""
    return {
        "start": f"exec memcached -l 127.0.0.1 -p {port}",
        "ready": f"grep ' 0100007F:{port:04X} 00000000:0000 0A ' /proc/net/tcp",
    }


BUILTIN_SERVICES = {
    "postgres": BuiltinService("postgres", 5432, _build_postgres_settings),
    "redis": BuiltinService("redis-server", 6379, _build_redis_settings),
    "mysql": BuiltinService("mysqld", 3306, _build_mysql_settings),
    "memcached": BuiltinService("memcached", 11211, _build_memcached_settings),
}


def _expand_builtin_services(value: object) -> object:
    """Convert a name or a list of names to a mapping, and fill in the settings of built-in services."""
    if isinstance(value, str):
        value = [value]
    if isinstance(value, list):
        value = dict.fromkeys(map(str, value))
    if not isinstance(value, dict):
        return value
    return {name: _merge_builtin_settings(str(name), settings or {}) for name, settings in value.items()}


def _merge_builtin_settings(name: str, settings: object) -> object:
    """Return `settings` over the defaults of the built-in service `name`. Leave type errors to pydantic."""
    if not isinstance(settings, dict):
        return settings

    builtin_service = BUILTIN_SERVICES.get(name.lower().replace("postgresql", "postgres"))
    option_values = {key: value for key, value in settings.items() if key in ServiceOptions.model_fields}
    if builtin_service:
        # `Service` validates the options, and reports each with its line.
        options = ServiceOptions.model_construct(**option_values)
        port = int(str(options.port)) if str(options.port).isdecimal() else builtin_service.default_port
        return builtin_service.build_settings(port, options) | settings
    if option_values or not settings:
        builtin_names = ", ".join(BUILTIN_SERVICES)
        raise ValueError(
            f"{name} is not one of {builtin_names}, so give only its `start`, `ready`, `env` and `timeout`"
        )
    return settings


ServiceDefinitions = Annotated[dict[ConfigName, Service], BeforeValidator(_expand_builtin_services)]
