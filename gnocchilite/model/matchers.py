"""Selectors and their label matchers. Users' regular expressions run on RE2, in time linear in the text."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias, cast, get_args

from gnocchilite import _core
from gnocchilite.model.errors import Invalid
from gnocchilite.model.labelled import NAME
from gnocchilite.model.promql_tokens import TokenCursor, scan
from gnocchilite.model.text import shown

Operator: TypeAlias = Literal["=", "!=", "=~", "!~"]
_OPERATORS = get_args(Operator)

# About a second of compiling. Plain lists such as `a|b` are not compiled.
MAX_PATTERN_INSTRUCTIONS = 2_000_000

_PLAIN_TEXT = re.compile(r"(?:[^\\.+*?()|\[\]{}^$]|\\[!-/:-@\[-`{-~])*+")
_ESCAPE = re.compile(r"\\(.)")
# Stops before a character that a quantifier may remove, also one that stands behind `(?i)` or `\Q\E`.
_PREFIX = re.compile(r"(?:[a-zA-Z0-9_:-](?![*?{(\\]))*")


def compile_pattern(pattern: str) -> Any:
    """As in Prometheus 3, a dot also matches a newline."""
    import re2  # on first use, to keep an idle process small

    options = re2.Options()
    options.dot_nl, options.log_errors = True, False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise Invalid(f"invalid regular expression {shown(pattern)}: {cause[:200]}") from None


@dataclass(frozen=True)
class Matcher:
    label: str
    operator: Operator
    value: str

    @property
    def is_pattern(self) -> bool:
        return self.operator.endswith("~")

    @property
    def is_negative(self) -> bool:
        return self.operator.startswith("!")

    @cached_property
    def literals(self) -> frozenset[str] | None:
        """The values that it lists, if it is a plain one or a pattern like Grafana's `(a|b|c)`."""
        if not self.is_pattern:
            return frozenset((self.value,))
        grouped = self.value.startswith("(") and self.value.endswith(")")
        choices = (self.value[1:-1] if grouped else self.value).split("|")
        if not all(map(_PLAIN_TEXT.fullmatch, choices)):
            return None
        return frozenset(_ESCAPE.sub(r"\1", choice) if "\\" in choice else choice for choice in choices)

    @property
    def prefix(self) -> str:
        """Letters, digits, "_", ":" and "-" with which every value that it accepts begins."""
        if self.is_negative or (self.is_pattern and "|" in self.value):
            return ""
        found = _PREFIX.match(self.value)
        assert found is not None
        return found[0]

    @cached_property
    def compiled(self) -> _core.Matcher:
        """Raises `Invalid` for a bad pattern."""
        if self.literals is not None:
            return _core.Matcher.one_of(self.label, list(self.literals), self.is_negative)
        if self.value == ".+":
            return _core.Matcher.one_of(self.label, [""], not self.is_negative)
        if self.value == ".*":
            return _core.Matcher.one_of(self.label, [], not self.is_negative)
        return _core.Matcher.pattern(self.label, self.value, self.is_negative)

    @cached_property
    def _pattern(self) -> Any:
        return compile_pattern(self.value)

    @property
    def needs_re2(self) -> bool:
        return self.literals is None and self.value not in (".*", ".+")

    @property
    def instructions(self) -> int:
        """The size of its RE2 program. Raises `Invalid` for a bad pattern."""
        return int(self._pattern.programsize) if self.needs_re2 else 0

    def accepts(self, value: str) -> bool:
        """A missing label has the value ""."""
        if self.literals is not None:
            found = value in self.literals
        elif self.needs_re2:
            found = self._pattern.fullmatch(value) is not None
        else:
            found = bool(value) or self.value == ".*"
        return found != self.is_negative


class PatternAllowance:
    """One per request. RE2 bounds each pattern, but a short one such as `\\pL{200}` can be large."""

    def __init__(self) -> None:
        self._instructions = 0

    def spend(self, matcher: Matcher) -> None:
        self._instructions += matcher.instructions
        if self._instructions > MAX_PATTERN_INSTRUCTIONS:
            raise Invalid(
                f"the request's regular expressions compile to over {MAX_PATTERN_INSTRUCTIONS} instructions"
            )


def parse_selector(text: str | TokenCursor, patterns: PatternAllowance | None = None) -> tuple[Matcher, ...]:
    """The matchers of one selector, such as `up{job=~"a.*"}`. Raises `Invalid`."""
    tokens = TokenCursor(scan(text)) if isinstance(text, str) else text
    name = tokens.take().text if tokens.next.kind == "name" else None
    matchers = read_selector(tokens, name, patterns or PatternAllowance())
    if tokens.next.kind != "end":
        tokens.unexpected("the end of a series selector")
    return matchers


def read_selector(tokens: TokenCursor, name: str | None, patterns: PatternAllowance) -> tuple[Matcher, ...]:
    """Take the braces that follow the metric's `name`, which are optional if there is one."""
    matchers = []
    if name is None or tokens.next.word == "{":
        tokens.expect("{")
        matchers = [_read_matcher(tokens) for _ in tokens.items("}")]
    if name is not None:
        if on_label(matchers, NAME):
            tokens.fail("the metric's name is given twice")
        matchers.insert(0, Matcher(NAME, "=", name))
    for matcher in matchers:
        patterns.spend(matcher)
    if accept(matchers, ""):
        tokens.fail("vector selector must contain at least one non-empty matcher")
    return tuple(matchers)


def _read_matcher(tokens: TokenCursor) -> Matcher:
    is_quoted, label = tokens.next.kind == "string", tokens.label()
    if tokens.next.word in _OPERATORS:
        return Matcher(label, cast(Operator, tokens.take().word), tokens.string())
    if not is_quoted:
        tokens.unexpected("one of " + ", ".join(_OPERATORS))
    return Matcher(NAME, "=", label)


def accept(matchers: Iterable[Matcher], value: str) -> bool:
    return all(matcher.accepts(value) for matcher in matchers)


def on_label(matchers: Iterable[Matcher], label: str) -> list[Matcher]:
    return [matcher for matcher in matchers if matcher.label == label]
