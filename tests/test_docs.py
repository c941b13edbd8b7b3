"""The manual's commands, links and generated pages."""

import re
import runpy
import shlex
from pathlib import Path

import jsonschema
import pytest
import yaml

from bakeoff.cli.registry import COMMANDS, load_command
from gates.review.simulation import submit_simulated_reviews
from harness.protocol.schema import build_protocol_schema
from tests.support.cli import run_bakeoff
from tests.support.repos import TEST_COMMAND, create_sample_repo
from tests.support.trials import TrialBuilder, build_scripted_agent

PROJECT_DIRECTORY = Path(__file__).parents[1]
README_PATH = PROJECT_DIRECTORY / "README.md"
MANUAL_PATHS = sorted(PROJECT_DIRECTORY.glob("docs/*.md"))

parametrize_pages = pytest.mark.parametrize("page", [README_PATH, *MANUAL_PATHS], ids=lambda page: page.name)


def iter_documented_commands(text):
    """Yield the arguments of each `bakeoff` line in the shell blocks of `text`."""
    blocks = re.findall(r"(?ms)^ *```(?:sh|console|bash)\n(.*?)^ *```", text)
    script = "\n".join(blocks).replace("\\\n", " ")
    for line in re.findall(r"(?m)^ *(?:\$ )?(?:\.venv/bin/)?bakeoff (.*)$", script):
        first_command = re.split(r" [|>&] ", line)[0]
        yield shlex.split(first_command, comments=True)


def list_unknown_options(arguments):
    """Return the long options in `arguments` that its command lacks."""
    if arguments[0] == "-C":
        arguments = arguments[2:]
    if arguments[0].startswith("--"):
        return []
    if "--" in arguments:
        arguments = arguments[: arguments.index("--")]
    is_group = COMMANDS[arguments[0]].target is None
    command = load_command(" ".join(arguments[:2]) if is_group else arguments[0])
    valid_options = {option for parameter in command.params for option in parameter.opts + parameter.secondary_opts}
    options = [argument.partition("=")[0] for argument in arguments if re.match("--[a-z]", argument)]
    return [option for option in options if option not in valid_options]


@pytest.mark.slow
def test_generated_pages_are_current():
    script = runpy.run_path(str(PROJECT_DIRECTORY / "scripts/write_reference.py"))
    for path, expected_text in script["render_pages"]().items():
        assert path.read_text() == expected_text, "run scripts/write_reference.py"


def test_protocol_reference_describes_every_key():
    text = (PROJECT_DIRECTORY / "docs/protocol.md").read_text()
    assert re.findall(r"(?m)^\| `\w+` \|.*\|  \|$", text) == []


@parametrize_pages
def test_documented_commands_use_existing_options(page):
    for arguments in iter_documented_commands(page.read_text()):
        assert list_unknown_options(arguments) == [], arguments


@parametrize_pages
def test_relative_links_have_existing_targets(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@parametrize_pages
def test_documented_source_paths_exist(page):
    paths = re.findall(r"`((?:bakeoff|harness|suites|gates|reports|bench)/[\w/.]*)`", page.read_text())
    assert [path for path in paths if not (PROJECT_DIRECTORY / path).exists()] == []


def test_readme_lists_every_page():
    readme = README_PATH.read_text()
    assert [page.name for page in MANUAL_PATHS if f"docs/{page.name}" not in readme] == []


@pytest.mark.slow
def test_lead_guide_runs_as_written(tmp_path):
    service_repo = create_sample_repo(tmp_path / "service", older_count=7, fresh_count=4)
    web_repo = create_sample_repo(tmp_path / "web")
    guide = (PROJECT_DIRECTORY / "docs/lead.md").read_text().partition("## A rehearsal")[0]
    commands = iter_documented_commands(guide)
    assert next(commands) == ["-C", "trial", "init", "service", "web"]
    run_bakeoff(tmp_path / "trial", "init", service_repo.directory, web_repo.directory)

    repositories = {
        repo.directory.name: {"source": str(repo.directory), "test": TEST_COMMAND} for repo in (service_repo, web_repo)
    }
    builder = TrialBuilder.from_repo(
        tmp_path / "trial",
        service_repo,
        repositories=repositories,
        agents={"ours": build_scripted_agent("incumbent", "[ $n != 9 ]"), "vendor": build_scripted_agent("challenger")},
        held_out={},
        gate_1={"tasks": 1},
        gate_2={"tasks": 2, "reviewers": 2},
        gate_3={"tasks": 4, "runs_per_task": 1, "null_result_means": "We keep ours."},
    )
    for arguments in commands:
        if arguments == ["review", "serve"]:
            submit_simulated_reviews(builder.open_trial(), {"ours": 5, "vendor": 5})
            continue
        expected_exit_code = 3 if arguments == ["gate", "2"] else 0
        arguments = [tmp_path / "kit" if argument == "../kit" else argument for argument in arguments]
        result = builder.run_command(*arguments, expected_exit_code=expected_exit_code)

    assert result.stdout.endswith("Verified.\n")
    assert "SIMULATED" in (builder.directory / "report/report.md").read_text()


def load_reference_protocol():
    """Parse the reference protocol, with its dates as the strings that an editor's validator sees."""
    text = (PROJECT_DIRECTORY / "protocol.yaml").read_text()
    return yaml.safe_load(re.sub(r"\d{4}-\d\d-\d\d\n", "'2026-06-01'\n", text))


def test_protocol_schema_accepts_the_reference_protocol():
    validator = jsonschema.Draft202012Validator(build_protocol_schema())
    assert list(validator.iter_errors(load_reference_protocol())) == []


def test_protocol_schema_rejects_an_unknown_key():
    protocol = load_reference_protocol() | {"sandbox": {"memmory": "4G"}}
    with pytest.raises(jsonschema.ValidationError, match="memmory"):
        jsonschema.validate(protocol, build_protocol_schema())
