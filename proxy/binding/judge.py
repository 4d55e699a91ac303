"""The verdict on each replayed block, against the request that produced it. The API's own report plays no part."""

import enum
from typing import Any, NamedTuple

import msgspec

from ..cache import Cache, conversation_cache
from .causes import Cause, CauseName
from .chain import Chain
from .edits import Comparison, Edit, EditCache
from .history import History, Replayed, Trail
from .models import Knowledge, Topic
from .origins import NO_BLOCK, Memory, Origin, Setting


class Standing(enum.Enum):
    REMOVED = enum.auto()
    UNDECIDED = enum.auto()
    LATENT = enum.auto()
    """Edited, under models that do not check: harmless today, fatal after an upgrade."""


class Reason(enum.StrEnum):
    """Why the API removes a block, in its own words."""

    PREFIX = "prefix_binding_mismatch"
    MODEL = "model_binding_mismatch"
    ORGANIZATION = "organization_binding_mismatch"


class Doubt(enum.StrEnum):
    NEVER_SEEN = "never_seen"
    ACCOUNT_PAIR = "unknown_account_pair"
    MODEL_PAIR = "unknown_model_pair"
    PREFIX_CHECK = "unknown_prefix_check"
    DIFFERENCE = "unsure_difference"


class Judged(NamedTuple):
    block: Replayed
    origin: Origin | None
    standing: Standing
    why: Reason | Doubt
    causes: tuple[Cause, ...] = ()
    """For an undecided block, what the cause would be."""
    edit: Edit | None = None


class Verdict(msgspec.Struct):
    blocks: list[Replayed]
    origins: list[Origin | None]
    judged: list[Judged]
    """Every block that is not plainly kept, in request order."""
    intact: bytes
    """The latest block that passes the prefix check."""


class _Gate(NamedTuple):
    """What the model and account decide, which is the same for every block made in one setting."""

    barred: Reason | None
    doubt: Doubt | None
    causes: tuple[Cause, ...]
    checks_prefix: bool | None


class _Sound(NamedTuple):
    """A request's blocks, none of which had any edit or doubt."""

    trail: Trail
    setting: Setting | None
    made_in: frozenset[Setting]
    blocks: list[Replayed]
    origins: list[Origin | None]


_NONE_YET = _Sound(None, None, frozenset(), [], [])
_BLOCKS_PER_TURN = 8
_MODEL_SWITCHED = (Cause(CauseName.MODEL_SWITCHED, "model"),)
_ACCOUNT_CHANGED = (Cause(CauseName.ACCOUNT_CHANGED, "model"),)
CAUSES_OF: dict[str, tuple[Cause, ...]] = {Reason.MODEL: _MODEL_SWITCHED, Reason.ORGANIZATION: _ACCOUNT_CHANGED}


class Judge:
    def __init__(self, memory: Memory, knowledge: Knowledge) -> None:
        self._memory, self._knowledge = memory, knowledge
        self._edits: EditCache = Cache(20_000)
        self._sound: Cache[bytes, _Sound] = conversation_cache(lambda sound: len(sound.blocks))
        self.caches: list[Cache[Any, Any]] = [self._edits, self._sound]

    def verdict(self, setting: Setting, history: History) -> Verdict:
        if not history.trail:
            return Verdict([], [], [], NO_BLOCK)
        sound = self._sound_so_far(setting, history)
        new = history.replayed(after=sound.trail)
        found = self._memory.origins([block.signature for block in new])
        comparison = Comparison(setting, history, self._memory, self._knowledge, self._edits)
        newest_first = zip(reversed(new), reversed(found), strict=True)
        edits = [comparison.edit(block, origin) if origin else None for block, origin in newest_first]

        blocks, origins = sound.blocks + new, sound.origins + found
        chain = Chain(blocks, self._memory)
        if sound.blocks:
            chain.kept(len(sound.blocks) - 1)
        gates: dict[Setting, _Gate] = {}
        judged = []
        is_sound = not history.prefix.compaction
        for number, (block, origin, edit) in enumerate(zip(new, found, edits[::-1], strict=True), len(sound.blocks)):
            if origin is None:
                is_sound = False
                chain.undecided(number, Edit(sure=False))
                judged.append(Judged(block, None, Standing.UNDECIDED, Doubt.NEVER_SEEN))
                continue
            if not (gate := gates.get(origin.setting)):
                gate = gates[origin.setting] = self._gate(origin.setting, setting)
            if origin.prefix and not (edit and edit.sure):
                broken = chain.edit(number, origin, in_doubt=edit is not None)
                edit = broken if broken and (broken.sure or not edit) else edit
            if not (edit or gate.causes):
                chain.kept(number)
                continue
            is_sound = False
            if outcome := _decide(number, block, origin, gate, edit, chain):
                judged.append(outcome)
        if is_sound and new:
            if sound.blocks:
                self._sound.discard(sound.blocks[-1].signature)
            longer = _Sound(history.trail, setting, sound.made_in.union(gates), blocks, origins)
            self._sound.put(new[-1].signature, longer, len(new))
        return Verdict(blocks, origins, judged, chain.intact)

    def _sound_so_far(self, setting: Setting, history: History) -> _Sound:
        """The blocks that an earlier request carried just so, and that passed. The next turn need not judge them."""
        trail = history.trail
        for _ in range(_BLOCKS_PER_TURN):
            if not trail:
                break
            if (sound := self._sound.get(trail[0].signature)) and sound.trail is trail and sound.setting == setting:
                # The API may have taught something about these models or accounts since.
                return _NONE_YET if any(self._gate(then, setting).causes for then in sound.made_in) else sound
            trail = trail[1]
        return _NONE_YET

    def _gate(self, then: Setting, now: Setting) -> _Gate:
        ask = self._knowledge.ask
        checks = (ask(Topic.CHECKS_PREFIX, then.model), ask(Topic.CHECKS_PREFIX, now.model))
        checks_prefix = False if False in checks else None if None in checks else True
        reads = ask(*self._knowledge.table.reading(then.model, now.model, now.platform))
        admitted: bool | None = True
        if not then.shares_account(now) and (bound := ask(Topic.ACCOUNT_BOUND, then.model)) is not False:
            linked = ask(Topic.LINKED, then.account_name, now.account_name)
            admitted = linked if linked or bound else None

        # The API reports one reason for a block, in this order. A sure removal outranks an open question.
        if admitted is False:
            return _Gate(Reason.ORGANIZATION, None, _ACCOUNT_CHANGED, checks_prefix)
        if reads is False:
            return _Gate(Reason.MODEL, None, _MODEL_SWITCHED, checks_prefix)
        if admitted is None:
            return _Gate(None, Doubt.ACCOUNT_PAIR, _ACCOUNT_CHANGED, checks_prefix)
        if reads is None:
            return _Gate(None, Doubt.MODEL_PAIR, _MODEL_SWITCHED, checks_prefix)
        return _Gate(None, None, (), checks_prefix)


def _decide(
    number: int, block: Replayed, origin: Origin, gate: _Gate, edit: Edit | None, chain: Chain
) -> Judged | None:
    counted = edit if gate.checks_prefix is not False else None
    if gate.barred:
        chain.unreadable(number, edited=edit is not None)
        return Judged(block, origin, Standing.REMOVED, gate.barred, gate.causes, edit)
    if edit and edit.sure and gate.checks_prefix:
        chain.failed(number, edit)
        return Judged(block, origin, Standing.REMOVED, Reason.PREFIX, edit.causes, edit)

    if gate.doubt or counted:
        chain.undecided(number, counted and Edit(False, counted.causes))
    if gate.doubt:
        return Judged(block, origin, Standing.UNDECIDED, gate.doubt, gate.causes, edit)
    if counted:
        doubt = Doubt.PREFIX_CHECK if counted.sure else Doubt.DIFFERENCE
        return Judged(block, origin, Standing.UNDECIDED, doubt, counted.causes, edit)
    chain.kept(number)
    return Judged(block, origin, Standing.LATENT, Reason.PREFIX, edit.causes, edit) if edit and edit.sure else None
