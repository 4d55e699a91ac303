"""A bounded cache that is cheap enough for the hot path, and the ageing that keeps it far below its bound."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_QUIET_SECONDS = 60
_LONGEST_GENERATION_SECONDS = 300
_FEW_ENTRIES = 2_000


class Cache(Generic[K, V]):
    """Two generations of a dict: when the young one is full, the old one is forgotten.

    A hit on the young generation is a plain dict look-up, with no reordering. Each step is one dict operation, so a
    race between threads can lose an entry but never corrupt one.

    `weigh` says how much a value keeps alive besides itself. It is charged when the value is carried over from the
    old generation, since what it refers to is then no longer paid for by entries of its own. The entries may number
    `size`, and weigh `stretch` times that. So light entries are forgotten early, and only heavy ones that are
    in use together take the further room.
    """

    def __init__(self, size: int, weigh: Callable[[V], int] | None = None, stretch: int = 1) -> None:
        self._most_entries = size // 2
        self._most_weight = self._most_entries * stretch
        self._weigh = weigh
        self._young: dict[K, V] = {}
        self._old: dict[K, V] = {}
        self._entries = self._weight = 0
        self.carried = False
        """Set when an entry of the old generation is asked for."""

    def get(self, key: K) -> V | None:
        value = self._young.get(key)
        if value is None and (value := self._old.get(key)) is not None:
            self.carried = True
            self.put(key, value, self._weigh(value) + 1 if self._weigh else 1)
        return value

    def put(self, key: K, value: V, weight: int = 1) -> None:
        if self._entries >= self._most_entries or self._weight >= self._most_weight:
            self.turn_over()
        self._young[key] = value
        self._entries += 1
        self._weight += weight

    def discard(self, key: K) -> None:
        self._old.pop(key, None)
        self._young.pop(key, None)

    def held(self) -> int:
        return len(self._young) + len(self._old)

    def turn_over(self) -> None:
        self._old, self._young, self._entries, self._weight = self._young, {}, 0, 0

    def clear(self) -> None:
        self._old, self._young, self._entries, self._weight = {}, {}, 0, 0


class Ageing:
    """Turns caches over together, so that their memory follows recent traffic and not the time since start-up.

    A generation ends when nothing of the one before has been asked for in a minute. While slow conversations keep
    coming back, it lasts up to five. Caches that hold little are left alone, since a miss would buy nothing.
    """

    def __init__(self) -> None:
        self._ends_at = self._ends_by = 0.0

    def tick(self, caches: Sequence[Cache[Any, Any]], now: float) -> None:
        for cache in caches:
            if cache.carried:
                cache.carried, self._ends_at = False, min(now + _QUIET_SECONDS, self._ends_by)
        if now >= self._ends_at and sum(cache.held() for cache in caches) >= _FEW_ENTRIES:
            self._ends_at, self._ends_by = now + _QUIET_SECONDS, now + _LONGEST_GENERATION_SECONDS
            for cache in caches:
                cache.turn_over()


def conversation_cache(blocks: Callable[[V], int]) -> Cache[bytes, V]:
    """For values that keep a conversation's thinking blocks alive. A generation holds 3,000 conversations of 75."""
    return Cache(100_000, blocks, 5)
