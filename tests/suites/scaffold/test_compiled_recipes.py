"""The recipes that are detected for Go, Cargo, Maven and Gradle, without running their tools."""

import pytest

from harness.git.mirror import RepositoryMirror
from suites.scaffold.detection import detect_ecosystems, list_recipes
from suites.scaffold.package_tree import PackageTree
from tests.support.repos import GitRepo

WORKFLOW_PATH = ".github/workflows/ci.yml"
MAVEN_AND_GRADLE_FILES = {"pom.xml": "<project/>", "build.gradle": "a", "gradlew": "a", "A.java": ""}


def build_workflow(command):
    return f"on: push\njobs:\n  test:\n    runs-on: ubuntu-latest\n    steps:\n      - run: {command}\n"


def detect_recipes(directory, files, package=""):
    repo = GitRepo(directory / "repo")
    commit = repo.commit("Start", files)
    tree = PackageTree(RepositoryMirror(str(repo.directory)).get_raw_tree(commit), package)
    return list_recipes(tree, detect_ecosystems(tree))


@pytest.mark.parametrize(
    ("files", "expected_names"),
    [
        (MAVEN_AND_GRADLE_FILES, ["Maven", "Gradle wrapper", "Gradle"]),
        (
            MAVEN_AND_GRADLE_FILES | {WORKFLOW_PATH: build_workflow("./gradlew check")},
            ["Gradle wrapper", "Gradle", "Maven"],
        ),
        ({"go.mod": "module a", "b/testdata/go.mod": "a"}, ["go test", "no cgo, go test"]),
        (
            {"Cargo.toml": "[features]", WORKFLOW_PATH: build_workflow("cargo test")},
            ["cargo test", "cargo test with all features"],
        ),
        (
            {"Cargo.toml": "[features]", WORKFLOW_PATH: build_workflow("cargo +stable test --all-features")},
            ["cargo test with all features", "cargo test"],
        ),
    ],
    ids=["maven_first", "gradle_in_ci", "go_module_in_test_data", "default_features_in_ci", "all_features_in_ci"],
)
def test_list_recipes_orders_alternatives(tmp_path, files, expected_names):
    assert [recipe.name for recipe in detect_recipes(tmp_path, files)] == expected_names


def test_go_workspace_is_tested_in_each_module(tmp_path):
    recipes = detect_recipes(tmp_path, {"go.work": "use ./a", "a/go.mod": "module a"})

    assert recipes[0].name == "go test in each module"


def test_maven_module_uses_root_wrapper_and_builds_its_siblings(tmp_path):
    files = {"mvnw": "a", "pom.xml": "<module>libs/app</module>", "libs/app/pom.xml": "<parent></parent>"}

    recipes = detect_recipes(tmp_path, files, package="libs/app")

    assert "../../mvnw -B -o --fail-never -f ../../pom.xml -pl libs/app -am test" in recipes[0].test
