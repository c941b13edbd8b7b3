"""Small git repositories with a real history, whose tests run in a few milliseconds."""

import os
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

AS_OF = datetime(2026, 6, 30, 12, tzinfo=UTC)

# tests/test_NAME.sh passes when it exits 0, and is skipped when it exits 77.
TEST_RUNNER_SCRIPT = """\
report=$1; shift
[ $# -gt 0 ] || set -- tests/test_*.sh
{
  echo '<testsuite>'
  for file; do
    (. "./$file") >&2
    case $? in 0) child= ;; 77) child='<skipped/>' ;; *) child='<failure/>' ;; esac
    echo "<testcase classname='tests' name='${file##*/}'>$child</testcase>"
  done
  echo '</testsuite>'
} > "$report"
"""
TEST_COMMAND = "sh run_tests.sh {junit} {tests}"


class GitRepo:
    """A new repository in `directory`, which must not exist. `date` is the date of its latest commit."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.date = AS_OF - timedelta(days=400)
        directory.mkdir(parents=True)
        self.run_git("init", "-q", "-b", "main")

    def run_git(self, *arguments, stdin=None) -> str:
        """Run git without the user's configuration, assert that it succeeds, and return its stripped stdout."""
        timestamp = self.date.isoformat()
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        for role in ("AUTHOR", "COMMITTER"):
            env[f"GIT_{role}_NAME"] = "Sample"
            env[f"GIT_{role}_EMAIL"] = "sample@example.com"
            env[f"GIT_{role}_DATE"] = timestamp
        command = ["git", "-c", "protocol.file.allow=always", "-c", "gc.auto=0", *map(str, arguments)]
        process = subprocess.run(command, cwd=self.directory, env=env, input=stdin, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        return process.stdout.strip()

    def commit(self, message, files, days_ago=None):
        """Commit `files`, which maps each path to its text, its bytes, or None to delete it. Return the commit id.

        The date is `days_ago` before AS_OF, or by default one hour after the previous commit.
        """
        self.date = self.date + timedelta(hours=1) if days_ago is None else AS_OF - timedelta(days=days_ago)
        for name, content in files.items():
            path = self.directory / name
            if content is None:
                path.unlink()
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content if isinstance(content, bytes) else content.encode())
        self.run_git("add", "-A")
        self.run_git("commit", "-q", "--allow-empty", "-F", "-", stdin=message)
        return self.run_git("rev-parse", "HEAD")

    def add_feature(self, number, days_ago=None):
        """Commit a feature and its test, and return the commit id. `SOLVER_COMMAND` solves the resulting task."""
        answer = f"the answer of feature {number} is {number * 7}"
        files = {
            f"src/feature_{number}.sh": f"echo {answer}\n",
            f"tests/test_{number}.sh": f'[ "$(. src/feature_{number}.sh)" = "{answer}" ]\n',
        }
        return self.commit(f"Make feature {number} print its answer, seven times its number", files, days_ago)

    def import_features(self, count: int) -> None:
        """Commit features 1 to `count` with one `git fast-import`. The working tree is not updated."""
        commands = ["reset refs/heads/main\nfrom refs/heads/main^0\n"]
        for number in range(1, count + 1):
            answer = f"the answer of feature {number} is {number * 7}"
            timestamp = int(self.date.timestamp()) + 3600 * number
            commands.append(
                f"commit refs/heads/main\ncommitter Sample <sample@example.com> {timestamp} +0000\n"
                f"data <<END\nAdd feature {number}\nEND\n"
                f"M 644 inline src/feature_{number}.sh\ndata <<END\necho {answer}\nEND\n"
                f"M 644 inline tests/test_{number}.sh\n"
                f'data <<END\n[ "$(. src/feature_{number}.sh)" = "{answer}" ]\nEND\n'
            )
        self.run_git("fast-import", "--quiet", stdin="".join(commands))


# An agent's command. Replace `true` with a test on $n to solve only some tasks.
SOLVER_COMMAND = (
    "n=$(sed -n '1s/[^0-9]//gp' \"$BAKEOFF_STATEMENT\"); if true; then "
    'echo "echo the answer of feature $n is $((n * 7))" > src/feature_$n.sh; fi'
)


def create_sample_repo(directory: Path, older_count=0, fresh_count=0, files=None) -> GitRepo:
    """Create a repository of shell features, whose first commit also holds `files`.

    Features 1 to `older_count` precede the fresh_count window that ends at AS_OF. The next `fresh_count` are inside it.
    """
    repo = GitRepo(directory)
    initial_files = {
        "run_tests.sh": TEST_RUNNER_SCRIPT,
        "src/base.sh": "echo base\n",
        "tests/test_base.sh": '[ "$(. src/base.sh)" = base ]\n',
    }
    repo.commit("Start", initial_files | (files or {}))
    for number in range(1, older_count + 1):
        repo.add_feature(number, days_ago=300 - 200 * number / older_count)
    for number in range(1, fresh_count + 1):
        repo.add_feature(older_count + number, days_ago=50 - 49 * number / fresh_count)
    return repo
