"""The recipes of JavaScript packages and workspaces."""

import json
import random
import shutil
from dataclasses import replace

import pytest

from harness.git.mirror import RepositoryMirror
from suites.mining.miner import mine_tasks
from suites.scaffold.detection import detect_ecosystems, list_recipes
from suites.scaffold.package_tree import PackageTree
from tests.support.repos import GitRepo
from tests.support.trials import TrialBuilder

BUILT_PACKAGE = {"main": "dist/index.js", "scripts": {"build": "mkdir -p dist && cp src/index.js dist"}}
MEMBER_FILES = {
    "packages/app/package.json": {"scripts": {"test": "vitest"}, "dependencies": {"base": "*"}},
    "packages/app/test/a.test.js": "",
    "packages/base/package.json": {"name": "base", "dependencies": {"core": "*", "source": "*"}, **BUILT_PACKAGE},
    "packages/core/package.json": {"name": "core", **BUILT_PACKAGE},
    "packages/source/package.json": {**BUILT_PACKAGE, "name": "source", "main": "./index.js"},
    "packages/source/index.js": "",
    "packages/unused/package.json": {"name": "unused", **BUILT_PACKAGE},
}
WORKSPACE_MANIFEST = {"workspaces": ["packages/*"]}
NPM_WORKSPACE = {"package.json": WORKSPACE_MANIFEST, **MEMBER_FILES}
PNPM_WORKSPACE = {"package.json": {}, "pnpm-workspace.yaml": "packages: ['packages/*']", **MEMBER_FILES}


def build_package(test_script, **scripts):
    return {"package.json": {"scripts": {"test": test_script, **scripts}}, "test/a.js": "", "test/setup.js": ""}


# By test id: the files, the field of the first recipe, and a part of its expected value.
RECIPE_CASES = {
    "pnpm_pin": ({"package.json": {"packageManager": "pnpm@10.1.0+sha512.0"}}, "setup", "pnpm@$(node -p"),
    "pnpm_dev_engines": (
        {"package.json": {"devEngines": {"packageManager": {"name": "pnpm", "version": "^11.2"}}}},
        "setup",
        "pnpm@11 &&",
    ),
    "pnpm_lock_file": ({"package.json": {}, "pnpm-lock.yaml": "lockfileVersion: '6.0'"}, "setup", "pnpm@8 &&"),
    "berry_lock_file": ({"package.json": {}, "yarn.lock": "__metadata:\n  version: 6"}, "setup", "cli-dist@3 &&"),
    "npm_order": (NPM_WORKSPACE, "build", "npm --workspace=./packages/core --workspace=./packages/base run build"),
    "pnpm_siblings": (PNPM_WORKSPACE, "build", "pnpm --filter=./packages/core --filter=./packages/base run build"),
    "yarn_order": (
        {**NPM_WORKSPACE, "yarn.lock": "v"},
        "build",
        "(cd packages/core && yarn run build) && (cd packages/base && yarn run build)",
    ),
    "member_runner": (PNPM_WORKSPACE, "test", """{each_package} {junit} 'packages/*' 'vitest run "$@" """),
    "root_runner": (
        {**NPM_WORKSPACE, "package.json": {**WORKSPACE_MANIFEST, "scripts": {"test": "jest"}}},
        "test",
        "jest {tests}",
    ),
    "root_and_members": (
        {**NPM_WORKSPACE, "package.json": {**WORKSPACE_MANIFEST, "scripts": {"test": "mocha"}}, "test/a.js": ""},
        "test",
        "{each_package} {junit} . 'mocha ",
    ),
    "injected_copy": (
        {**PNPM_WORKSPACE, ".npmrc": "inject-workspace-packages=true"},
        "setup",
        "ln -s /workspace/packages/base packages/app/node_modules/base",
    ),
    "file_copy": (
        {"package.json": {"dependencies": {"a": "file:./libs/a"}}, "libs/a/package.json": {}, "yarn.lock": "v"},
        "setup",
        "ln -s /workspace/libs/a node_modules/a",
    ),
    "nested_script": (
        build_package("run-s lint unit", lint="eslint", unit="cross-env TZ=UTC c8 -r lcov mocha -R dot -u tdd -b"),
        "test",
        "TZ=UTC PATH=$PWD/node_modules/.bin:$PATH mocha -u tdd --no-bail",
    ),
    "node_options": (
        build_package("node --experimental-vm-modules node_modules/jest/bin/jest.js -u"),
        "test",
        "NODE_OPTIONS=--experimental-vm-modules PATH=$PWD/node_modules/.bin:$PATH JEST_JUNIT_OUTPUT_FILE={junit}"
        " jest {tests} --ci",
    ),
    "two_calls": (build_package("tsx --test a/*.ts && tsx --test b/*.ts"), "test", "set -- a/*.ts b/*.ts;"),
    "compiled_tests": (build_package("tsc && node --test dist/*.js"), "test", "={junit} dist/*.js"),
    "imported_runner": ({**build_package("kit test"), "test/a.js": "import test from 'ava'"}, "test", "| {tap}"),
    "pretest": (
        build_package(
            "mocha", pretest="npm run lint && tsc --noEmit && npm run gen:api && tsc", lint="tsc", **{"gen:api": "x"}
        ),
        "build",
        "npm run gen:api && npm exec --no -- tsc",
    ),
    "spec_files": (build_package("mocha 'spec/**/*.{js,cjs}'"), "test_files", "/spec/**/*.js && /spec/**/*.cjs"),
    "member_test_file": ({**NPM_WORKSPACE, "packages/app/test.js": ""}, "test_paths", "/packages/*/test.js"),
    "spec_directory": (build_package("mocha test/"), "test_files", "/test/*.js && /test/*.cjs"),
    "type_tests": (
        {
            **NPM_WORKSPACE,
            "packages/types/package.json": {"scripts": {"test": "tsc"}, "devDependencies": {"vitest": "5"}},
            "packages/types/a.test.ts": "",
        },
        "test",
        "{junit} packages/app 'vitest",
    ),
    "member_call": (
        {
            **NPM_WORKSPACE,
            "package.json": {
                **WORKSPACE_MANIFEST,
                "scripts": {"pretest": "npm run build -w core", "test": "jest", "build": "x"},
            },
        },
        "build",
        "npm run build -w core",
    ),
    "loaded_file": (build_package("mocha --require ./test/setup.js"), "protected_paths", "/test/setup.js"),
}
# By directory: the files of the other tests.
OTHER_PROJECTS = {
    "workspace": PNPM_WORKSPACE,
    "committed_output": {**PNPM_WORKSPACE, "packages/core/dist/index.js": ""},
    "generated": build_package("vitest", prepare="husky && svelte-kit sync", codegen="x"),
    "unsupported": {"package.json": {"devDependencies": {"karma": "6"}}},
}


def serialize_files(files, directory=""):
    return {f"{directory}{path}": text if isinstance(text, str) else json.dumps(text) for path, text in files.items()}


def commit_tree(repo, files):
    commit = repo.commit("Start", files)
    return RepositoryMirror(str(repo.directory)).get_raw_tree(commit)


def list_tree_recipes(tree, package=""):
    package_tree = PackageTree(tree, package)
    return list_recipes(package_tree, detect_ecosystems(package_tree))


@pytest.fixture(scope="module")
def get_project_tree(tmp_path_factory):
    """Return a function from a project's name to its tree. The projects are directories of one commit."""
    projects = {name: files for name, (files, _, _) in RECIPE_CASES.items()} | OTHER_PROJECTS
    files = {}
    for name, project_files in projects.items():
        files |= serialize_files(project_files, f"{name}/")
    tree = commit_tree(GitRepo(tmp_path_factory.mktemp("projects") / "repo"), files)
    return lambda name: replace(tree, id=tree.find_entry(name).id)


@pytest.mark.parametrize("name", RECIPE_CASES)
def test_first_recipe_follows_manifests(get_project_tree, name):
    _, field_name, expected_text = RECIPE_CASES[name]

    recipe = list_tree_recipes(get_project_tree(name))[0]

    fields = {"setup": recipe.setup, "build": recipe.build, "test": [recipe.test], **recipe.settings}
    assert expected_text in " && ".join(fields[field_name])


def test_member_package_installs_at_root_and_builds_siblings(get_project_tree):
    recipe = list_tree_recipes(get_project_tree("workspace"), "packages/app")[0]

    assert recipe.setup[0].startswith("(cd /workspace && ")
    assert recipe.build == ("(cd ../core && pnpm run build)", "(cd ../base && pnpm run build)")
    assert ":/workspace/node_modules/.bin:" in recipe.test


def test_sibling_with_committed_output_is_always_built(get_project_tree):
    assert not all(recipe.build for recipe in list_tree_recipes(get_project_tree("workspace")))
    assert all(recipe.build for recipe in list_tree_recipes(get_project_tree("committed_output")))


def test_second_recipe_runs_generators(get_project_tree):
    builds = [recipe.build for recipe in list_tree_recipes(get_project_tree("generated"))]

    assert builds[:2] == [(), ("npm run codegen", "npm exec --no -- svelte-kit sync")]


def test_unsupported_runner_has_no_recipe(get_project_tree):
    assert list_tree_recipes(get_project_tree("unsupported")) == []


@pytest.mark.slow
def test_malformed_manifests_raise_nothing(tmp_path):
    rng = random.Random(1)
    words = ["mocha", "npm run test", "env", "c8", "&&", "'", "-r", "--", "/", "..", "[", "!", "{a,b}", "\\", "\ud800"]
    keys = ["name", "main", "exports", "workspaces", "dependencies", "scripts", "packageManager", "devEngines"]

    def generate_value():
        text = " ".join(rng.choices(words, k=rng.randrange(5)))
        return rng.choice(
            [None, 1, text, [text, "*"], {"test": text}, {"test": f"mocha {text}"}, {"a": f"file:{text}"}]
        )

    files = {}
    for index in range(60):
        manifests = {path: {key: generate_value() for key in keys} for path in ("package.json", "a/package.json")}
        files |= serialize_files({**manifests, "a/a.test.js": "", "yarn.lock": "v"}, f"{index}/")
    tree = commit_tree(GitRepo(tmp_path / "repo"), files)

    assert all(list_tree_recipes(tree, str(index)) for index in range(60))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
def test_fix_in_built_sibling_is_mined(tmp_path):
    test_source = "require('node:test')('doubles', () => { require('node:assert').equal(require('core')(4), 8) })\n"
    files = {
        "package.json": WORKSPACE_MANIFEST,
        ".gitignore": "node_modules\ndist\n",
        "packages/app/package.json": {"scripts": {"test": "node --test"}, "dependencies": {"core": "*"}},
        "packages/core/package.json": {"name": "core", **BUILT_PACKAGE},
        "packages/core/src/index.js": "module.exports = (x) => x\n",
    }
    repo = GitRepo(tmp_path / "repo")
    repo.commit("Start", serialize_files(files))
    fix = {"packages/core/src/index.js": "module.exports = (x) => 2 * x\n", "packages/app/a.test.js": test_source}
    (recipe, *_) = list_tree_recipes(commit_tree(repo, fix))
    # These commands do what the recipe's npm commands do, without npm's start-up time.
    settings = {
        "setup": "mkdir node_modules && ln -s ../packages/core node_modules",
        "build": f"cd packages/core && {BUILT_PACKAGE['scripts']['build']}",
        "test": recipe.test,
    }
    trial = TrialBuilder.from_repo(tmp_path / "trial", repo, settings).open_trial()

    assert recipe.build == ("npm --workspace=./packages/core run build",)
    assert len(mine_tasks(trial).tasks) == 1
