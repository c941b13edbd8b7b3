"""The grammar of the decision rule language, and its parser."""

import difflib
import re
from fractions import Fraction
from functools import cache

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from gates.rule.conditions import (
    AdvantageCondition,
    CompoundCondition,
    MetricAspect,
    NegatedCondition,
    RuleCondition,
    RuleMetric,
    SideName,
    ThresholdCondition,
    iter_leaf_conditions,
)
from gates.rule.text import RuleText
from harness.errors import InvalidInputError

MAX_CONDITION_CHARACTERS = 400
MAX_LEAF_CONDITIONS = 6
MIN_SUGGESTION_SIMILARITY = 0.5

RULE_GRAMMAR = r"""
?disjunction: conjunction ("or" conjunction)*
?conjunction: atom ("and" atom)*
?atom: "not" atom                                                             -> negation
     | "(" disjunction ")"
     | side "advantage" "is"? OPERATOR NUMBER _points                         -> advantage
     | (duration | cost | rejection) "is"? comparative                        -> tolerance_threshold
     | (duration | cost) "is"? OPERATOR NUMBER ("times" | "x")                -> relative_threshold
     | (duration | cost) "ratio" "is"? OPERATOR NUMBER                        -> relative_threshold
     | rejection "is"? OPERATOR NUMBER _points                                -> relative_threshold
     | rejection "is"? OPERATOR NUMBER "%"                                    -> absolute_threshold
     | duration "is"? OPERATOR NUMBER ("minutes" | "minute" | "min")          -> absolute_threshold
     | cost "is"? OPERATOR "$"? NUMBER                                        -> absolute_threshold
_points: "percentage"? ("points" | "point") | "pp"
!side: "resolution" | "challenger" | "incumbent"
!duration: ("review" | "wall") "time"
!cost: "cost" "per" "resolved" "task"
!rejection: "rejection" "rate"
!comparative: ("not" | "no")? ("worse" | "better")
OPERATOR: /[<>]=?|≥|≤/
NUMBER: /-?[0-9]{1,6}(\.[0-9]{1,4})?(?![0-9])/
WORD: /[a-z]+/
%ignore " "
"""
METRIC_BY_KEYWORD = {
    "review": RuleMetric.REVIEW_TIME,
    "rejection": RuleMetric.REJECTION_RATE,
    "cost": RuleMetric.COST_PER_RESOLVED_TASK,
    "wall": RuleMetric.WALL_TIME,
}
ASCII_OPERATOR_BY_SYMBOL = {"≥": ">=", "≤": "<="}
END_TERMINAL = "$END"
TERMINAL_DESCRIPTIONS = {"OPERATOR": "one of > >= < <=", "NUMBER": "a number", END_TERMINAL: "the end"}
"""Descriptions of the terminals that are not literal keywords."""


class _WholeWordPostLexer:
    """Keeps the unused WORD terminal in the lexer, so that `pointz` is one unknown token and not `point` and `z`."""

    always_accept = ("WORD",)

    def process(self, stream: object) -> object:
        return stream


def parse_condition(text: str, rule_text: RuleText, protocol_key: str) -> RuleCondition:
    """Parse `text`, taking the tolerances of "worse" and "better" from `rule_text`.

    Raise `InvalidInputError`, naming `protocol_key`, if `text` has a syntax error or exceeds a size limit.
    """
    if len(text) > MAX_CONDITION_CHARACTERS:
        raise _build_size_error(protocol_key, f"{MAX_CONDITION_CHARACTERS} characters")

    try:
        tree = _get_parser().parse(text)
    except (UnexpectedToken, UnexpectedCharacters) as error:
        raise _build_syntax_error(text, protocol_key, error) from None

    condition = _build_condition(tree, rule_text)
    if len(list(iter_leaf_conditions(condition))) > MAX_LEAF_CONDITIONS:
        raise _build_size_error(protocol_key, f"{MAX_LEAF_CONDITIONS} conditions")
    return condition


@cache
def _get_parser() -> Lark:
    return Lark(RULE_GRAMMAR, start="disjunction", parser="lalr", lexer="basic", postlex=_WholeWordPostLexer())


def _build_condition(tree: Tree[Token], rule_text: RuleText) -> RuleCondition:
    subtrees = [child for child in tree.children if isinstance(child, Tree)]
    if tree.data == "negation":
        return NegatedCondition(_build_condition(subtrees[0], rule_text))
    if tree.data in ("disjunction", "conjunction"):
        operands = tuple(_build_condition(subtree, rule_text) for subtree in subtrees)
        return CompoundCondition("or" if tree.data == "disjunction" else "and", operands)

    keyword = str(subtrees[0].children[0])
    if tree.data == "tolerance_threshold":
        comparative_words = [str(token) for token in subtrees[1].children]
        return _build_tolerance_threshold(METRIC_BY_KEYWORD[keyword], comparative_words, rule_text)

    symbol, number_text = (str(token) for token in tree.children[1:])
    operator_symbol = ASCII_OPERATOR_BY_SYMBOL.get(symbol, symbol)
    number = Fraction(number_text)
    if tree.data == "advantage":
        return _build_advantage("incumbent" if keyword == "incumbent" else "challenger", operator_symbol, number)

    metric = METRIC_BY_KEYWORD[keyword]
    aspect = MetricAspect.ABSOLUTE if tree.data == "absolute_threshold" else MetricAspect.RELATIVE
    limit = number / 100 if metric == RuleMetric.REJECTION_RATE else number
    return ThresholdCondition((metric, aspect), operator_symbol, float(limit))


def _build_advantage(side: SideName, operator_symbol: str, points: Fraction) -> AdvantageCondition:
    inclusive = operator_symbol.endswith("=")
    if operator_symbol.startswith(">"):
        return AdvantageCondition(side, points / 100, inclusive)
    # "Less than 5 points for one side" means "more than -5 for the other", which the interval must then support.
    other_side: SideName = "incumbent" if side == "challenger" else "challenger"
    return AdvantageCondition(other_side, -points / 100, inclusive)


def _build_tolerance_threshold(metric: RuleMetric, words: list[str], rule_text: RuleText) -> ThresholdCondition:
    """Translate "[not] worse" or "[not] better". The challenger is "better" where the incumbent would be "worse"."""
    if metric == RuleMetric.REJECTION_RATE:
        worse_limit = rule_text.rejection_points / 100
        better_limit = -worse_limit
    else:
        ratio_by_metric = {
            RuleMetric.REVIEW_TIME: rule_text.review_ratio,
            RuleMetric.WALL_TIME: rule_text.wall_time_ratio,
            RuleMetric.COST_PER_RESOLVED_TASK: rule_text.cost_ratio,
        }
        worse_limit = ratio_by_metric[metric]
        better_limit = 1 / worse_limit

    metric_key = (metric, MetricAspect.RELATIVE)
    is_negated = len(words) == 2
    if words[-1] == "worse":
        return ThresholdCondition(metric_key, "<=" if is_negated else ">", worse_limit)
    return ThresholdCondition(metric_key, ">=" if is_negated else "<", better_limit)


def _build_size_error(protocol_key: str, limit: str) -> InvalidInputError:
    return InvalidInputError(
        f"`{protocol_key}` exceeds the limit of {limit}.", "Write a shorter rule.", code="rule_too_long"
    )


def _build_syntax_error(
    text: str, protocol_key: str, error: UnexpectedToken | UnexpectedCharacters
) -> InvalidInputError:
    """Return an error that underlines the unexpected token in `text` and lists the tokens that are valid there."""
    is_at_end = isinstance(error, UnexpectedToken) and error.token.type == END_TERMINAL
    offset = len(text) if is_at_end else error.pos_in_stream or 0
    match = re.match(r"\w+|\S*", text[offset:])
    token = match[0] if match else ""
    summary = "ends unexpectedly" if is_at_end else f"has a syntax error at `{token}`"
    underline = " " * offset + "^" * max(1, len(token))

    descriptions = _describe_expected_terminals(text[:offset])
    keywords = [description for description in descriptions if description not in TERMINAL_DESCRIPTIONS.values()]
    next_step = f"Expected there: {', '.join(descriptions)}."
    if suggestions := difflib.get_close_matches(token, keywords, n=1, cutoff=MIN_SUGGESTION_SIMILARITY):
        next_step = f"Did you mean {suggestions[0]}? {next_step}"

    return InvalidInputError(
        f"`{protocol_key}` {summary}:\n  {text}\n  {underline}",
        next_step,
        code="rule_incomplete" if is_at_end else "rule_syntax_error",
    )


def _describe_expected_terminals(prefix: str) -> list[str]:
    """Return sorted descriptions of the terminals that may follow `prefix`. Keywords are in backticks."""
    parser = _get_parser()
    interactive_parser = parser.parse_interactive(prefix)
    interactive_parser.exhaust_lexer()
    names: set[str] = interactive_parser.accepts()  # type: ignore[no-untyped-call]
    return sorted(TERMINAL_DESCRIPTIONS.get(name) or f"`{parser.get_terminal(name).pattern.value}`" for name in names)
