# The keys of these files are documented in ../ecosystem.py.
marker_files: [pyproject.toml, setup.py, setup.cfg, requirements.txt, "*.py"]
source_files: ["*.py", "*.pyx"]
# Such a package may have more Rust files than Python files.
preferred_when: {pyproject.toml: 'build-backend\s*=\s*.maturin(?![\s\S]*bindings\s*=\s*.bin\b)'}
plugin: suites.scaffold.plugins.python:PythonPlugin
pre_install: |
  uv venv --allow-existing /env
  uv venv --allow-existing -p <host_python> /env
  uv venv --allow-existing -p <declared_version> /env
# A `declared` line adds what CI or tox installs. It comes second, because that changes often and can be heavy.
installers:
  - name: uv.lock
    when: {uv.lock: ""}
    setup: |
      uv export --frozen --no-hashes <locked> > /tmp/locked.txt && <install_locked> -r /tmp/locked.txt pytest
      uv export --frozen --no-hashes <declared_locked> > /tmp/locked.txt && <install_locked> -r /tmp/locked.txt pytest
  # Poetry itself is the latest release. As of an old date, its dependencies have no wheels for a new Python.
  - name: Poetry
    when: {pyproject.toml: '\[tool\.poetry'}
    setup: >-
      env -u UV_EXCLUDE_NEWER VIRTUAL_ENV=/env uv tool run poetry install --all-extras && uv pip install -p /env pytest
  - name: pip
    setup: |
      <install> <requirements> pytest
      <install> <declared_requirements> pytest
      <install> <dependencies_only> pytest
      uv pip install -p /env <undeclared_build_requirements> && <install> --no-build-isolation <requirements> pytest
runners:
  - &django
    name: Django
    evidence: '((python[\d.]*|coverage run)( \S+)*? )?(\S*/)?((manage\.py|django(-admin(\.py)?)?) test|run_?tests\.py)'
    run: /env/bin/python {unittest} {junit} <django_without_labels> {tests}
  - <<: *django
    run: >-
      set -- {tests}; [ $# -gt 0 ] || set -- <django_labels>;
      /env/bin/python {unittest} {junit} <django_with_labels> "$@"
  # pytest runs unittest's tests too, and writes JUnit. The pytest of an old commit cannot start on a new Python.
  - &pytest
    name: pytest
    evidence: '(python[\d.]*( -\S+)* -\w*m ?|coverage run( \S+)*? -m )?(py\.?test|unittest)'
    setup: >-
      env -u UV_EXCLUDE_NEWER uv pip install -p /env --resolution lowest-direct "pytest>=7.4.4;python_version>='3.12'"
    run: /env/bin/python -m pytest <import_mode> <pytest_options> {tests} --junitxml={junit}
  - <<: *pytest
    run: /env/bin/python -m pytest <pytest_options> {tests} --junitxml={junit}
  - <<: *pytest
    run: /env/bin/python -m pytest {tests} --junitxml={junit}
builders:
  # An installer copies a path dependency, and the tests would never see a change to it.
  - name: path dependencies
    setup: uv pip install -p /env --no-deps <path_dependencies>
  - name: translations
    evidence: 'pybabel( -\S+)* compile|msgfmt|(python[\d.]* )?\S*(manage\.py|django-admin) compilemessages'
    optional: true
    setup: uv pip install -p /env polib
    run: >-
      find <catalog_directories> -name '*.po' -exec /env/bin/python -c
      'import polib, sys; [polib.pofile(po).save_as_mofile(po[:-2] + "mo") for po in sys.argv[1:]]' {} +
  - name: build hooks
    optional: true
    setup: uv pip install -p /env <generator_requirements>
    run: uv pip install -p /env --offline --no-build-isolation --no-deps --reinstall <generating_projects>
  # The compiled dependencies stay in /env. Cargo judges by file times, so `touch` makes it compile the project anew.
  - name: Rust
    setup: <cargo_fetch>
    run: find /workspace -name '*.rs' -exec touch {} + && export CARGO_NET_OFFLINE=true
    env: {CARGO_HOME: /env/cargo, CARGO_TARGET_DIR: /env/target}
  - name: extension modules
    evidence: 'python[\d.]* setup\.py (build_ext|build|develop)|maturin (develop|build)'
    setup: uv pip install -p /env <compiler_requirements>
    run: uv pip install -p /env --offline --no-build-isolation --no-deps --reinstall <compiled_projects>
preparation_commands: >-
  python[\d.]* (\S*manage\.py collectstatic|-m grpc_tools\.protoc|-m [\w.]*(gen|generate|codegen)\b\S*)|protoc|cython
formatters:
  - &ruff
    when: {.pre-commit-config.yaml: 'id: ruff-format'}
    setup: uv pip install -p /env ruff
    run: /env/bin/ruff format --no-cache --force-exclude {files}
  - {<<: *ruff, when: {pyproject.toml: '\[tool\.ruff\.format|ruff format'}}
  - &black
    when: {.pre-commit-config.yaml: 'id: black\b'}
    setup: uv pip install -p /env black
    run: /env/bin/black -q {files}
  - {<<: *black, when: {pyproject.toml: '\[tool\.black'}}
test_paths: [tests/, test/, /testing/, "test_*.py", "*_test.py", tests.py]
