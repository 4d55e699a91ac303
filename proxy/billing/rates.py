"""Rates ready for arithmetic: whole atto-dollars per token, so that an amount is rounded once, at the end."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from hashlib import blake2s
from typing import Self

from .tokens import Tokens

ATTO_PER_NANO = 10**9


def to_nano(atto: int) -> int:
    """Round half up."""
    return (atto + ATTO_PER_NANO // 2) // ATTO_PER_NANO


def version_of(parts: Iterable[object]) -> str:
    return blake2s(" ".join(map(str, parts)).encode(), digest_size=4).hexdigest()


@dataclass(frozen=True, slots=True)
class Rates:
    """One model's prices for prompts of more than `prompt_over` tokens, with every factor applied."""

    prompt_over: int
    version: str
    _atto: tuple[int, ...]
    _unknown: tuple[int, ...]

    @classmethod
    def from_usd(cls, prompt_over: int, usd: Mapping[str, Decimal]) -> Self:
        """`usd` is by field of `Tokens`: per million tokens, or per thousand searches. An unknown price is absent."""
        atto = tuple(
            round(Fraction(usd.get(kind, 0)) * (10**15 if kind == "web_search" else 10**12)) for kind in Tokens._fields
        )
        unknown = tuple(index for index, kind in enumerate(Tokens._fields) if kind not in usd)
        return cls(prompt_over, version_of((*atto, unknown)), atto, unknown)

    def atto_usd(self, tokens: Tokens) -> int | None:
        """The cost of these tokens, or None if any is of a kind that has no price."""
        for index in self._unknown:
            if tokens[index]:
                return None
        # Written out because this runs for every request, and a loop takes twice as long.
        a, b, c, d, e, f = self._atto
        return a * tokens[0] + b * tokens[1] + c * tokens[2] + d * tokens[3] + e * tokens[4] + f * tokens[5]

    @property
    def output_atto_usd(self) -> int:
        return self._atto[1]
