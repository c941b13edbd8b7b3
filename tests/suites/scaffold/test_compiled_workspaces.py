"""Go, Cargo, Maven and Gradle workspaces, from detection through mining to grading, with the real toolchains.

In each, the package `app` depends on its sibling `core`. A test that always fails runs first, under settings that stop
at the first failure. The tests compile, and the JVM ones need a Maven repository, so they run only on request.
"""

import shutil
from dataclasses import dataclass

import pytest

from harness.git.trees import REGULAR_FILE_MODE, GitFile
from harness.runner.grading import PatchGrader
from harness.storage.reasons import GradeReason
from harness.storage.tasks import read_tasks
from harness.trial import Trial
from suites.mining.miner import mine_tasks
from suites.scaffold.protocol_file import add_repositories
from tests.support.engines import RUN_ALL_BACKEND_TESTS
from tests.support.repos import GitRepo

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(1800),
    pytest.mark.skipif(not RUN_ALL_BACKEND_TESTS, reason="compiles"),
]


@dataclass(frozen=True)
class SampleWorkspace:
    """A project in which the fix makes `twice(4)` return 8, and a test in `app` requires that `twice(0)` returns 0."""

    program: str
    source_path: str
    source_template: str
    """The text of `source_path`, in which `BODY` stands for the expression that `twice(x)` returns."""
    base_files: dict[str, str]
    fix_test_files: dict[str, str]
    expected_regression: str
    """The id of the test in `app`."""

    def build_source(self, body):
        return self.source_template.replace("BODY", body)


def build_go_test(package, name, statement, imports=""):
    return f'package {package}\n\nimport "testing"\n{imports}\nfunc {name}(t *testing.T) {{\n\t{statement}\n}}\n'


def build_java_test(class_name, expected, argument):
    return (
        f"package calc;\n\nimport static org.junit.jupiter.api.Assertions.assertEquals;\n\nclass {class_name} {{\n"
        f"    @org.junit.jupiter.api.Test\n    void doubles() {{\n"
        f"        assertEquals({expected}, Calc.twice({argument}));\n    }}\n}}\n"
    )


def build_pom(artifact, children):
    return f"<project><modelVersion>4.0.0</modelVersion><artifactId>{artifact}</artifactId>\n{children}\n</project>\n"


GO_WORKSPACE = SampleWorkspace(
    program="go",
    source_path="core/calc.go",
    source_template="package core\n\nfunc Twice(x int) int { return BODY }\n",
    base_files={
        "go.work": "go 1.22\n\nuse (\n\t./app\n\t./core\n)\n",
        "core/go.mod": "module example.com/core\n\ngo 1.22\n",
        "core/a_test.go": build_go_test("core", "TestBroken", "t.Fail()"),
        "core/testdata/go.mod": "not a module",
        "app/go.mod": "module example.com/app\n\ngo 1.22\n",
        "app/api/api_test.go": build_go_test(
            "api", "TestZero", "if core.Twice(0) != 0 { t.Fail() }", 'import "example.com/core"\nimport _ "os/user"\n'
        ),
    },
    fix_test_files={"core/calc_test.go": build_go_test("core", "TestFour", "if Twice(4) != 8 { t.Fail() }")},
    expected_regression="example.com/app/api::TestZero",
)
CARGO_WORKSPACE = SampleWorkspace(
    program="cargo",
    source_path="core/src/lib.rs",
    source_template="pub fn twice(x: i32) -> i32 { BODY }\n",
    base_files={
        "Cargo.toml": '[workspace]\nresolver = "3"\nmembers = ["app", "core"]\n',
        "core/Cargo.toml": '[package]\nname = "calc"\nedition = "2024"\n',
        "core/tests/a.rs": "#[test]\nfn crashes() { std::process::abort() }\n",
        "app/Cargo.toml": '[package]\nname = "app"\nedition = "2021"\n[dependencies]\ncalc.path = "../core"\n',
        "app/src/lib.rs": "#[test]\nfn doubles() { assert_eq!(calc::twice(0), 0); }\n",
    },
    fix_test_files={"core/tests/twice.rs": "#[test]\nfn doubles() {\n    assert_eq!(calc::twice(4), 8);\n}\n"},
    expected_regression="app/src/lib.rs::doubles",
)

JAVA_TEST_FILES = {
    "core/src/test/java/calc/BrokenTest.java": build_java_test("BrokenTest", -1, 0),
    "app/src/test/java/calc/BrokenAppTest.java": build_java_test("BrokenAppTest", -1, 0),
    "app/src/test/java/calc/ZeroTest.java": build_java_test("ZeroTest", 0, 0),
}
JAVA_FIELDS = {
    "source_path": "core/src/main/java/calc/Calc.java",
    "source_template": "package calc;\n\npublic class Calc { public static int twice(int x) { return BODY; } }\n",
    "fix_test_files": {"core/src/test/java/calc/FourTest.java": build_java_test("FourTest", 8, 4)},
}
PARENT_ELEMENT = "<parent><groupId>calc</groupId><artifactId>root</artifactId><version>1</version></parent>"
ROOT_POM_ELEMENTS = """
<groupId>calc</groupId><version>1</version><packaging>pom</packaging>
<modules><module>core</module><module>app</module></modules>
<properties><maven.compiler.release>17</maven.compiler.release></properties>
<dependencies><dependency>
  <groupId>org.junit.jupiter</groupId><artifactId>junit-jupiter</artifactId><version>5.13.4</version><scope>test</scope>
</dependency></dependencies>
<build><plugins>
  <plugin><artifactId>maven-resources-plugin</artifactId><version>3.3.1</version></plugin>
  <plugin><artifactId>maven-compiler-plugin</artifactId><version>3.14.1</version></plugin>
  <plugin><artifactId>maven-surefire-plugin</artifactId><version>3.5.6</version><configuration>
    <runOrder>alphabetical</runOrder><skipAfterFailureCount>1</skipAfterFailureCount>
    <testFailureIgnore>false</testFailureIgnore>
  </configuration></plugin>
</plugins></build>
"""
CORE_DEPENDENCY_ELEMENT = (
    "<dependencies><dependency><groupId>calc</groupId><artifactId>core</artifactId><version>1</version></dependency>"
    "</dependencies>"
)
MAVEN_WORKSPACE = SampleWorkspace(
    program="mvn",
    base_files={
        ".mvn/maven.config": "--fail-fast\n",
        "pom.xml": build_pom("root", ROOT_POM_ELEMENTS),
        "core/pom.xml": build_pom("core", PARENT_ELEMENT),
        "app/pom.xml": build_pom("app", PARENT_ELEMENT + CORE_DEPENDENCY_ELEMENT),
        **JAVA_TEST_FILES,
    },
    expected_regression="calc.ZeroTest::doubles",
    **JAVA_FIELDS,
)
GRADLE_BUILD_SCRIPT = """
subprojects {
    apply plugin: 'java'
    repositories { mavenCentral() }
    dependencies {
        testImplementation 'org.junit.jupiter:junit-jupiter:5.13.4'
        testRuntimeOnly 'org.junit.platform:junit-platform-launcher:1.13.4'
    }
    test { useJUnitPlatform(); failFast = true }
}
project(':app') { dependencies { implementation project(':core') } }
"""
GRADLE_WORKSPACE = SampleWorkspace(
    program="gradle",
    base_files={"settings.gradle": "include 'core', 'app'\n", "build.gradle": GRADLE_BUILD_SCRIPT, **JAVA_TEST_FILES},
    expected_regression="calc.ZeroTest::doubles()",
    **JAVA_FIELDS,
)
WORKSPACES = (GO_WORKSPACE, CARGO_WORKSPACE, MAVEN_WORKSPACE, GRADLE_WORKSPACE)


@pytest.mark.parametrize("workspace", WORKSPACES, ids=lambda workspace: workspace.program)
def test_detected_recipe_mines_and_grades_workspace(tmp_path, workspace):
    if not shutil.which(workspace.program):
        pytest.skip(f"needs {workspace.program}")
    repo = GitRepo(tmp_path / "repo")
    repo.commit("Start", {workspace.source_path: workspace.build_source("x")} | workspace.base_files)
    fix_files = {workspace.source_path: workspace.build_source("2 * x")} | workspace.fix_test_files
    repo.commit("Make twice return twice its argument, since callers get halved totals", fix_files)

    add_repositories(tmp_path / "trial", [str(repo.directory)], "last")
    trial = Trial(tmp_path / "trial")
    mine_tasks(trial)
    [task] = read_tasks(trial.ledger).values()
    grader = PatchGrader(trial)

    def grade_body(body):
        source_file = GitFile(REGULAR_FILE_MODE, workspace.build_source(body).encode())
        return grader.grade_changes(task, {workspace.source_path: source_file})

    correct_grade = grade_body("x + x")
    assert correct_grade.reason == GradeReason.RESOLVED, correct_grade.log
    assert correct_grade.control_count > 0

    regression_grade = grade_body("x + 4")
    assert regression_grade.reason == GradeReason.BROKE_TESTS
    assert regression_grade.failed_tests == (workspace.expected_regression,)
    assert "\x1b" not in regression_grade.log

    uncompilable_grade = grade_body("undefinedName")
    assert uncompilable_grade.outcome == "unresolved"
    assert "undefinedName" in uncompilable_grade.model_dump_json()
