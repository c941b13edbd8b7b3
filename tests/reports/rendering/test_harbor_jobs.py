"""Transcripts in ATIF, and the Harbor jobs that hold them."""

import json

from harness.gateway.transcript import ModelCall, TokenCounts, Transcript, TranscriptPart
from reports.rendering.atif import NO_CALL_MESSAGE, build_atif_steps
from tests.support.reports import create_gate_3_trial


def build_call(*parts):
    return ModelCall(
        at=0,
        seconds=1,
        api="",
        path="/v1/messages",
        model="m1",
        answered_by=(),
        status=200,
        faults=(),
        tokens=TokenCounts(input=1, cached=2, cache_write=4, output=8),
        cost=0.5,
        bytes_sent=0,
        bytes_received=0,
        parts=[TranscriptPart(role=role, text=text) for role, text in parts],
    )


def test_build_atif_steps_attaches_results_to_the_step_that_called_the_tools():
    calls = [
        build_call(("user", "Fix it."), ("tool call", 'bash {"command": "ls"}'), ("tool call", "patch *** Begin")),
        build_call(("assistant", "A title")),
        build_call(("tool result", "a.py"), ("assistant", "Done.")),
    ]

    prompt_step, tool_step, _, last_step = build_atif_steps(Transcript(events=calls))

    assert prompt_step == {"step_id": 1, "source": "user", "message": "Fix it."}
    assert [call["arguments"] for call in tool_step["tool_calls"]] == [{"command": "ls"}, {"input": "*** Begin"}]
    assert tool_step["observation"] == {"results": [{"content": "a.py"}]}
    assert (last_step["step_id"], last_step["message"], last_step["metrics"]["prompt_tokens"]) == (4, "Done.", 7)


def test_transcripts_writes_a_private_job_for_the_selected_agent(tmp_path):
    counts = {"dev_count": 0, "held_out_count": 0, "fresh_count": 8, "run_count": 1}
    builder = create_gate_3_trial(tmp_path / "trial", lambda *_: False, lambda index, _: index < 3, **counts)
    arguments = ("transcripts", "--out", tmp_path / "jobs", "--agent", "vendor")

    paths = builder.run_command_json(*arguments, in_process=True)["transcripts"]

    results = [json.loads(path.read_text()) for path in tmp_path.glob("jobs/*/*/result.json")]
    assert sorted(result["verifier_result"]["rewards"]["reward"] for result in results) == [0] * 5 + [1] * 3
    assert json.loads((tmp_path / paths[0]).read_text())["steps"][0]["message"] == NO_CALL_MESSAGE
    assert (tmp_path / "jobs").stat().st_mode & 0o077 == 0
    error = builder.run_command_json(*arguments, expected_exit_code=2, in_process=True)
    assert error["code"] == "output_directory_not_empty"
