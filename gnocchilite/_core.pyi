"""The compiled core, built from `core/`. Calls that take long release the GIL."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias, final

import numpy as np
from numpy.typing import NDArray

_Ints: TypeAlias = NDArray[np.int64]
_Floats: TypeAlias = NDArray[np.float64]
_Mask: TypeAlias = NDArray[np.bool_]

# Labels

@final
class Matcher:
    """A test of one label's value. A missing label has the value ""."""

    @staticmethod
    def one_of(label: str, values: Sequence[str], is_negative: bool) -> Matcher: ...
    @staticmethod
    def pattern(label: str, pattern: str, is_negative: bool) -> Matcher:
        """The pattern is in RE2's syntax, and must match the whole value. Raises `Invalid`."""
    def accepts(self, value: str) -> bool: ...

@final
class LabelSets:
    """The labels of many series, a row for each. It never changes."""

    def __new__(cls, sets: Sequence[Mapping[str, str]]) -> LabelSets: ...
    @staticmethod
    def concatenate(pieces: Sequence[LabelSets]) -> LabelSets: ...
    def __len__(self) -> int: ...
    @property
    def size_bytes(self) -> int: ...
    def take(self, rows: _Ints) -> LabelSets: ...
    def dicts(self) -> list[dict[str, str]]:
        """Each in order of name."""
    def matching(self, matchers: Sequence[Matcher]) -> _Mask: ...

# Samples

@final
class Histograms:
    """A table of native histograms. In the column of values beside it, a tagged NaN stands for each."""

    def __len__(self) -> int: ...

# Decoding requests

# Pages

# Labelled series

# PromQL

# Replies
