"""A cache of rendered reports, for the tests that verify many edited copies of one bundle."""

import pytest

from reports.rendering.report_files import render_report_files
from reports.verification import recomputation


@pytest.fixture(scope="module")
def cached_rendering():
    """Make the verifier render a report only once for each pair of ledger content and declared facts."""
    rendered_by_inputs = {}

    def get_or_render_report(ledger, declared):
        inputs = (ledger.to_bytes(), declared.model_dump_json())
        if inputs not in rendered_by_inputs:
            rendered_by_inputs[inputs] = render_report_files(ledger, declared)
        return rendered_by_inputs[inputs]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recomputation, "render_report_files", get_or_render_report)
        yield
