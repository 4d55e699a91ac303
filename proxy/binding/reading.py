"""Digesting a request body, with as little work as earlier requests allow.

An agent sends the same bytes again on every turn, plus a little. A checkpoint maps a hash of those raw bytes to the
history that they gave, so only what is new is parsed. A checkpoint is made only once its record is in the journal,
which is what lets the next record leave out everything before it.
"""

import io
import pickle
import time

import msgspec
import orjson
from blake3 import blake3

from ..cache import Ageing, Cache, conversation_cache
from ..wire.endpoints import CLAUDE_API, Endpoint
from ..wire.platforms import Platform
from ..wire.request import Envelope, RequestFacts, continued_handle, read_envelope, request_facts, settings_text
from ..wire.values import Json, mapping
from .digests import Digester
from .history import History, record_id
from .records import DIGEST_SIZE, RULES, HistoryRecord

# Clients move `cache_control` along their last few messages, so the bytes last matched a few messages from the end.
RECENT = 8
# Most such requests are never continued, and reading one again costs less than its checkpoint.
_SHORT_OPENING = 4096
_EMPTY = History()
_HEADS = 10_000
_SETTINGS = 1_000
_LONGEST_SETTINGS = 1_000


class Reading(msgspec.Struct):
    facts: RequestFacts
    record: HistoryRecord
    continues: bytes | None
    """The digest of the thread message or token that this request continues."""
    base: History
    message_keys: list[bytes]
    """Checkpoint keys for the last few of the new messages."""
    head_keys: tuple[bytes, bytes]
    captured: dict[bytes, Json] | None
    betas: list[str]
    """Those in the body, where Bedrock reads them."""
    _histories: list[History] | None = None

    def histories(self) -> list[History]:
        """The history after each of the last few new messages. The whole request's comes last."""
        if self._histories is None:
            histories = [self.base]
            for message in self.record.messages:
                histories.append(histories[-1].extended(message))
            self._histories = histories[-RECENT:]
        return self._histories


class RequestReader:
    def __init__(self, key: bytes) -> None:
        self._key = key
        self._histories: Cache[bytes, History] = conversation_cache(History.weight)
        self._ageing = Ageing()
        self._heads: Cache[bytes, bytes] = Cache(_HEADS)
        self._known_settings: Cache[bytes, tuple[RequestFacts, str | None, list[str]]] = Cache(_SETTINGS)

    def read(self, body: bytes, capture_scope: bytes = b"", endpoint: Endpoint = CLAUDE_API) -> Reading:
        """With a `capture_scope`, content is captured, and only checkpoints made in that scope stand in for it."""
        envelope = read_envelope(endpoint.opened(body))
        if endpoint.model:
            envelope.model, envelope.stream = endpoint.model, envelope.stream or endpoint.stream
        on_cloud = endpoint.platform is not Platform.ANTHROPIC
        facts, handle, betas = self._settings(envelope)
        digester = Digester(self._key, capture=bool(capture_scope))

        system_key = blake3((b"cloud system" if on_cloud else b"system") + capture_scope + envelope.system).digest(
            DIGEST_SIZE
        )
        tools_key = blake3(b"tools" + capture_scope + envelope.tools).digest(DIGEST_SIZE)
        system = tools = None
        if not (system_id := self._heads.get(system_key)):
            system_id = record_id(system := digester.system(_parse(envelope.system), keeps_attribution=on_cloud))
        if not (tools_id := self._heads.get(tools_key)):
            tools_id = record_id(tools := digester.tools(_parse(envelope.tools)))

        # A thread's continue holds only the new messages. The writer joins them to the thread's chain.
        base, keys = (_EMPTY, []) if facts.thread == "continue" else self._checkpoint(envelope, capture_scope)
        messages = [*map(digester.message, map(mapping, map(_parse, envelope.messages[base.length :])))]
        return Reading(
            facts,
            HistoryRecord(RULES, system_id, tools_id, base.id, messages, system, tools),
            None if handle is None else digester.text(handle),
            base,
            keys,
            (system_key, tools_key),
            digester.captured,
            betas,
        )

    def remember(self, reading: Reading) -> None:
        """Call this once the reading's record is in the journal."""
        record = reading.record
        if record.system is not None:
            self._heads.put(reading.head_keys[0], record.system_id)
        if record.tools is not None:
            self._heads.put(reading.head_keys[1], record.tools_id)
        if not reading.message_keys:
            return
        self._ageing.tick([self._histories], time.monotonic())
        histories, paid = reading.histories()[-len(reading.message_keys) :], reading.base.weight()
        for key, history in zip(reading.message_keys, histories, strict=True):
            weight = history.weight()
            self._histories.put(key, history, 1 + weight - paid)
            paid = weight

    def forget(self) -> None:
        """Make the next records whole again, for when the ledger lacks something that they would leave out."""
        self._histories.clear()
        self._heads.clear()

    def _settings(self, envelope: Envelope) -> tuple[RequestFacts, str | None, list[str]]:
        """A service sends the same few settings all day, and writing them out costs less than checking them."""
        key = settings_text(envelope)
        if not (known := self._known_settings.get(key)):
            betas = [*map(str, envelope.anthropic_beta)] if isinstance(envelope.anthropic_beta, list) else []
            known = request_facts(envelope), continued_handle(envelope), betas
            if len(key) < _LONGEST_SETTINGS and known[1] is None:
                self._known_settings.put(key, known)
        return known

    def _checkpoint(self, envelope: Envelope, scope: bytes) -> tuple[History, list[bytes]]:
        """The longest known run of opening messages, and keys for the last few messages after it."""
        raws = envelope.messages
        if len(raws) == 1 and len(raws[0]) < _SHORT_OPENING:
            return _EMPTY, []
        start = max(len(raws) - RECENT, 0)
        recent = _running_keys(scope, raws[:start], raws[start:])
        found = self._latest(recent) or self._latest(_running_keys(scope, [], raws[:start])) or _EMPTY
        return found, recent[max(found.length - start, 0) :]

    def _latest(self, keys: list[bytes]) -> History | None:
        for key in reversed(keys):
            if history := self._histories.get(key):
                return history
        return None


def pickled_reading(key: bytes, capture_scope: bytes, endpoint: Endpoint, body: bytes) -> bytes:
    """For a child process. With no memo, whoever loads this has no table of every object to grow and to free."""
    pickler = pickle.Pickler(output := io.BytesIO())
    pickler.fast = True
    pickler.dump(RequestReader(key).read(body, capture_scope, endpoint))
    return output.getvalue()


def _running_keys(scope: bytes, skipped: list[msgspec.Raw], raws: list[msgspec.Raw]) -> list[bytes]:
    # One long update is several times faster than many short ones.
    hasher = blake3(b",".join([scope, *skipped]))
    return [hasher.update(b"," + raw).digest(DIGEST_SIZE) for raw in raws]


def _parse(raw: msgspec.Raw) -> object:
    return orjson.loads(memoryview(raw))
