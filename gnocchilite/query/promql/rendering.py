"""Results in the JSON of Prometheus's HTTP API, where values are strings."""

from typing import Any, NamedTuple

import msgspec

from gnocchilite._core import Vector, result_json
from gnocchilite.query.limits import QueryBudget
from gnocchilite.query.promql.grid import Grid


class Rendered(NamedTuple):
    result_type: str
    result: Any
    truncated: bool = False


def render(result: Vector | str, grid: Grid, limit: int | None, budget: QueryBudget) -> Rendered:
    """`limit` is the most series to give."""
    if isinstance(result, str):
        return Rendered("string", [grid.start_ms / 1000, result])
    is_matrix = grid.step_ms > 0 or result.has_samples
    shown = result.sorted() if is_matrix else result
    shown = shown if limit is None else shown.first(limit)
    budget.spend_reply(shown.points)
    kind = "matrix" if is_matrix else "scalar" if result.is_scalar else "vector"
    text = result_json(shown, grid, is_matrix, budget.check_work)
    return Rendered(kind, msgspec.Raw(text), len(shown) < len(result))
