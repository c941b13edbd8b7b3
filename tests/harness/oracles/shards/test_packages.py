"""Which packages of a workspace a change cannot affect, and in which files tests are located."""

import json

import pytest

from harness.git.commands import GitObjectReader
from harness.git.trees import GitTree
from harness.oracles.shards.locations import locate_tests
from harness.oracles.shards.packages import PackageGraph
from tests.support.repos import GitRepo

JAVASCRIPT_FILES = {
    "package.json": json.dumps({"workspaces": ["packages/core"], "scripts": {"dev": "pnpm -F @acme/core dev"}}),
    "pnpm-lock.yaml": "@acme/core @acme/app @acme/other",
    "packages/core/package.json": '{"name": "@acme/core"}',
    "packages/core/index.js": "",
    "packages/app/package.json": '{"name": "@acme/app", "dependencies": {"@acme/core": "workspace:*"}}',
    "packages/cli/package.json": '{"name": "@acme/cli", "devDependencies": {"@acme/app": "*"}}',
    "packages/other/package.json": '{"name": "@acme/other"}',
    "packages/other/README.md": "Use it with @acme/core.",
}
CORE_PATH = "packages/core/index.js"
UV_FILES = {
    "pyproject.toml": '[tool.uv.workspace]\nmembers = ["libs/core"]\n[tool.uv.sources]\nacme-core = {workspace = true}',
    "libs/core/pyproject.toml": '[project]\nname = "acme-core"',
    "libs/core/src/engine/__init__.py": "",
    "libs/app/pyproject.toml": '[project]\nname = "acme-app"',
    "libs/app/tests/test_app.py": "import engine",
    "libs/other/pyproject.toml": '[project]\nname = "acme-other"',
}
CARGO_FILES = {
    "Cargo.toml": '[workspace]\nmembers = ["crates/base"]\ndependencies.acme-base.path = "crates/base"',
    "crates/base/Cargo.toml": '[package]\nname = "acme-base"',
    "crates/app/Cargo.toml": '[package]\nname = "app"\n[dev-dependencies]\nacme-base.workspace = true',
    "crates/other/Cargo.toml": '[package]\nname = "other"',
}
GO_FILES = {
    "go.mod": "module example.test/acme\n",
    "acme.go": "package acme",
    "internal/core/core.go": "package core",
    "app/app_test.go": 'import "example.test/acme/internal/core"',
    "other/other_test.go": 'import "example.test/acme"',
}


def create_tree(directory, files, symlinks=()):
    repo = GitRepo(directory / "repo")
    for path, target in symlinks:
        (repo.directory / path).parent.mkdir(parents=True)
        (repo.directory / path).symlink_to(target)
    repo.commit("Start", files)
    git_directory = repo.directory / ".git"
    tree_id = repo.run_git("rev-parse", "HEAD^{tree}")
    return GitTree(git_directory=git_directory, object_reader=GitObjectReader(git_directory), id=tree_id)


@pytest.mark.parametrize(
    ("files", "changed_path", "expected_package"),
    [
        (JAVASCRIPT_FILES, CORE_PATH, "packages/other"),
        (UV_FILES, "libs/core/src/engine/__init__.py", "libs/other"),
        (CARGO_FILES, "crates/base/src/new.rs", "crates/other"),
        (GO_FILES, "internal/core/core.go", "other"),
    ],
    ids=["javascript", "uv", "cargo", "go"],
)
def test_graph_omits_only_packages_that_do_not_depend_on_change(tmp_path, files, changed_path, expected_package):
    graph = PackageGraph(create_tree(tmp_path, files))

    assert graph.find_unaffected_packages([changed_path, "CHANGELOG.md"]) == {expected_package}


DOUBTFUL_JAVASCRIPT_FILES = {
    "undeclared_import": {"packages/other/a.js": "import '@acme/cli/bin'"},
    "relative_import": {"packages/other/a.js": "import '../core/index.js'"},
    "joined_path": {"packages/other/a.js": "path.join('..', 'core')"},
    "computed_path": {"packages/other/a.js": "fs.readdirSync('../..')"},
    "root_alias": {"tsconfig.json": '{"paths": {"~": ["packages/core"]}}'},
    "root_manifest_alias": {"package.json": '{"jest": {"moduleNameMapper": {"~": "packages/core"}}}'},
    "shared_helper": {"helpers/a.js": "import '@acme/core'", "packages/other/a.js": "import '../../helpers/a.js'"},
    "unreadable_manifest": {"packages/core/package.json": "{"},
}


@pytest.mark.parametrize("files", DOUBTFUL_JAVASCRIPT_FILES.values(), ids=DOUBTFUL_JAVASCRIPT_FILES)
def test_graph_keeps_package_with_dependency_outside_its_manifest(tmp_path, files):
    graph = PackageGraph(create_tree(tmp_path, JAVASCRIPT_FILES | files))

    assert not graph.find_unaffected_packages([CORE_PATH])


@pytest.mark.parametrize(
    ("files", "changed_path"),
    [
        (UV_FILES | {"conftest.py": "import engine"}, "libs/core/src/engine/__init__.py"),
        (UV_FILES | {"libs/core/pyproject.toml": "[project.entry-points.pytest11]\na = 'b'"}, "libs/core/a.py"),
        (CARGO_FILES | {"Cargo.toml": '[workspace.dependencies]\nb = {package = "acme-base"}'}, "crates/base/a.rs"),
        (GO_FILES, "internal/core/data.json"),
    ],
    ids=["root_conftest", "entry_point", "renamed_crate", "embedded_file"],
)
def test_graph_keeps_every_package_if_change_may_be_loaded_implicitly(tmp_path, files, changed_path):
    assert not PackageGraph(create_tree(tmp_path, files)).find_unaffected_packages([changed_path])


def test_graph_keeps_package_for_root_change_oracle_file_or_symlink(tmp_path):
    graph = PackageGraph(create_tree(tmp_path, JAVASCRIPT_FILES, [("packages/cli/link", "../other")]))

    assert not graph.find_unaffected_packages([CORE_PATH, "build.js"])
    assert not graph.find_unaffected_packages([CORE_PATH], ["packages/other/a.test.js"])
    assert graph.find_unaffected_packages(["packages/other/a.js"]) == {"packages/core", "packages/app"}


def test_locate_tests_maps_ids_of_each_runner(tmp_path):
    tree = create_tree(tmp_path, GO_FILES)
    paths = [*GO_FILES, "a/tests/test_x.py", "b/tests/test_x.py", "b/src/y.test.js", "c/src/lib.rs", "t/test_z.sh"]
    expected_paths_by_id = {
        "a.tests.test_x.TestCase::test_a[1.5]": {"a/tests/test_x.py"},
        "tests.test_x::test_b": {"a/tests/test_x.py", "b/tests/test_x.py"},
        "src/y.test.js::suite::adds": {"b/src/y.test.js"},
        "c/src/lib.rs::tests::parses": {"c/src/lib.rs"},
        "example.test/acme/app::TestApp/case": {"app/app_test.go"},
        "suite::test_z.sh": {"t/test_z.sh"},
    }

    tests_by_location = locate_tests(expected_paths_by_id, tree, paths, lambda path: "test" in path)

    assert {test_id: location for location, [test_id] in tests_by_location.items()} == expected_paths_by_id
    assert locate_tests([*expected_paths_by_id, "A title::adds"], tree, paths, lambda path: "test" in path) is None
