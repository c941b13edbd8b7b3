"""The parser's handling of invalid rules."""

import random

import pytest

from gates.rule.validation import validate_rule
from harness.errors import InvalidInputError
from tests.support.rules import CHALLENGER_ADVANTAGE, build_difference, build_rule

VALID_CONDITIONS = [
    CHALLENGER_ADVANTAGE,
    "incumbent advantage < 5 pp",
    "challenger advantage ≥ -0.0001 points",
    "review time not worse",
    "wall time <= 1.5x",
    "cost per resolved task < $4",
    "rejection rate is better",
    "rejection rate < 20%",
]
FUZZ_CHARACTERS = list('()<>=%$-.\\"\0é≥')
FUZZ_WORDS = ["not", "and", "or", "is", "0", "-1", "999999.9999", "1e9", "٣", "İ", "ratio", "points"]


def generate_mutated_condition(rng: random.Random) -> str:
    """Join up to four valid conditions, then insert, replace or delete words at up to two positions."""
    connective = rng.choice([" and ", " or ", " and not "])
    words = connective.join(rng.choices(VALID_CONDITIONS, k=rng.randint(1, 4))).split()
    for _ in range(rng.randint(0, 2)):
        index = rng.randrange(len(words) + 1)
        words[index : index + rng.randint(0, 1)] = rng.choices(FUZZ_CHARACTERS + FUZZ_WORDS, k=rng.randint(0, 2))
    return " ".join(words)


@pytest.mark.parametrize(
    ("text", "invalid_token"),
    [
        ("resolution advantge > 13 points", "advantge"),
        (f"{CHALLENGER_ADVANTAGE} && x", "&&"),
        (f"{CHALLENGER_ADVANTAGE} andy", "andy"),
        (f"{CHALLENGER_ADVANTAGE})", ")"),
    ],
)
def test_parse_rule_underlines_invalid_token(text, invalid_token):
    with pytest.raises(InvalidInputError) as raised:
        build_rule(text)

    assert raised.value.code == "rule_syntax_error"
    _, source_line, underline = raised.value.cause.splitlines()
    assert source_line[underline.index("^") : len(underline)] == invalid_token


@pytest.mark.parametrize(
    ("text", "expected_code"),
    [
        pytest.param(f"({CHALLENGER_ADVANTAGE}", "rule_incomplete", id="unclosed_parenthesis"),
        pytest.param("(" * 5000, "rule_too_long", id="too_many_characters"),
        pytest.param(" and ".join([CHALLENGER_ADVANTAGE] * 7), "rule_too_long", id="too_many_conditions"),
    ],
)
def test_parse_rule_rejects_incomplete_or_oversized_text(text, expected_code):
    with pytest.raises(InvalidInputError) as raised:
        build_rule(text)

    assert raised.value.code == expected_code


@pytest.mark.slow
def test_parse_rule_rejects_fuzzed_text_or_gives_single_verdict():
    rng = random.Random(0)
    valid_count = 0
    for _ in range(1500):
        text = generate_mutated_condition(rng)
        try:
            rule = build_rule(text)
            validate_rule(rule, "gate_3")
        except InvalidInputError as error:
            assert "gate_3.decision" in error.cause
            continue

        valid_count += 1
        metric_values = next(rule.iter_metric_completions({}))
        verdicts = rule.compute_possible_verdicts(build_difference(rng.randint(-40, 40)), metric_values)
        assert len(verdicts) == 1, text
    assert valid_count > 100
