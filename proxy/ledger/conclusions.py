"""Judging one exchange: placing it in its conversation, giving its verdict, and remembering what it produced."""

from typing import Any

import msgspec

from ..binding.answers import Answer, Score
from ..binding.findings import Case, Found, Precedent, findings
from ..binding.history import History, history_of, in_service
from ..binding.judge import Judge, Verdict
from ..binding.models import Knowledge, Question
from ..binding.origins import Link, Origin, Setting, origins_of
from ..binding.records import RULES, HistoryRecord, Turn
from ..cache import Cache
from ..exchange import Exchange
from ..wire.routes import Kind
from ..wire.usage import Tokens, served_by_fallback, tokens
from . import verdicts
from .lookups import Handle
from .store import Store

HISTORY_MISSING = "history_missing"
_THREAD_UNKNOWN = "thread_unknown"
_NO_LINK = Link()


class Conclusions(msgspec.Struct):
    used: Tokens
    verdict: verdicts.StoredVerdict | None = None
    not_analysed: str | None = None
    conversation: str | None = None
    parent: str | None = None
    setting: Setting | None = None
    history: History | None = None
    """None unless the ledger holds the request's whole history."""
    sent: tuple[int, int] | tuple[None, None] = (None, None)
    score: Score = Score()
    lost_blocks: int = 0
    found: list[Found] = []
    lessons: dict[Question, bool] = {}
    turn_key: bytes | None = None
    produced: tuple[bytes, ...] = ()
    missed: frozenset[bytes] = frozenset()
    """Origins, handles and turns that it needed, and that the ledger lacks."""


class Concluder:
    def __init__(self, store: Store, knowledge: Knowledge) -> None:
        self._store, self._knowledge = store, knowledge
        self._judge = Judge(store, knowledge)
        self._accounts: Cache[str, str] = Cache(10_000)
        self._settings: Cache[Setting, Setting] = Cache(2_000)

    @property
    def caches(self) -> list[Cache[Any, Any]]:
        return self._judge.caches

    def forget_edits(self) -> None:
        """The judge remembers how blocks compared with their origins, which holds only while those stay as they are."""
        self._judge = Judge(self._store, self._knowledge)

    def conclude(self, exchange: Exchange) -> Conclusions:
        used = tokens(exchange.reply.usage)
        if exchange.kind is Kind.OTHER:
            return Conclusions(used, verdicts.NOTHING_TO_SAY)
        by_fallback = bool(exchange.reply.fallbacks) or served_by_fallback(exchange.reply.usage)
        result = Conclusions(used, not_analysed=exchange.not_analysed)
        self._store.missed.clear()
        setting = result.setting = self._place(exchange, result, by_fallback)
        link = _NO_LINK
        returns_thinking = False
        if history := result.history:
            verdict = self._judge.verdict(setting, history)
            answer = Answer(exchange, verdict)
            precedent = self._link(exchange, history, verdict, result)
            case = Case(exchange, setting.model, by_fallback, history, verdict, answer, precedent, self._knowledge)
            self._assess(case, setting, result)
            link = answer.link()
            returns_thinking = bool(history.weight() or (precedent and precedent.returns_thinking))
        result.missed = frozenset(self._store.missed)
        result.conversation = result.conversation or _begun_by(exchange)
        if returns_thinking:
            self._store.note_returned(result.conversation)
        if exchange.reply.turn:
            self._remember(exchange, exchange.reply.turn, result, link, returns_thinking)
        return result

    def _place(self, exchange: Exchange, result: Conclusions, by_fallback: bool) -> Setting:
        """Store the request's history in `result`, and return the setting that the request ran in."""
        record = exchange.history
        head = (record.system_id, record.tools_id, record.rules) if record else (b"", b"", RULES)
        if record:
            if exchange.request.thread == "continue":
                self._store.place(msgspec.structs.replace(record, messages=[]))  # later records leave out its head
                head = self._place_in_thread(exchange, record, result) or head
            elif history := self._store.place(record):
                result.history, result.sent = history, (history.thinking, history.redacted)
            else:
                result.not_analysed = HISTORY_MISSING
        model = self._model(exchange.model_id or exchange.request.model or "", exchange.reply.model, by_fallback)
        setting = Setting(model, self._account(exchange), exchange.caller.key, *head, exchange.platform)
        if known := self._settings.get(setting):
            return known  # every origin keeps its setting alive, and most are equal
        self._settings.put(setting, setting)
        return setting

    def _place_in_thread(
        self, exchange: Exchange, record: HistoryRecord, result: Conclusions
    ) -> tuple[bytes, bytes, int] | None:
        """A continue sends only its new messages. The rest is the chain of the message that it names."""
        own = history_of(record.messages)
        result.sent = (own.thinking, own.redacted)
        handle = self._store.handle(exchange.continues) if exchange.continues else None
        if handle and (earlier := self._store.precedent(handle.exchange, exchange.started_at)):
            result.conversation = earlier.conversation
        if handle and handle.history_id and handle.rules == record.rules:  # noqa: SIM102
            if base := self._store.history(handle.history_id):
                result.history = self._store.extend(base, record.messages)
                return handle.system_id, handle.tools_id, handle.rules
        result.not_analysed = _THREAD_UNKNOWN
        paths = [block.path for block in own.replayed()]
        result.verdict = verdicts.StoredVerdict(undecided={_THREAD_UNKNOWN: paths} if paths else {})
        return None

    def _model(self, asked: str, served: str | None, by_fallback: bool) -> str:
        """The model that had to read the history: the one asked for, unless that is only a name for another."""
        table = self._knowledge.table
        asked = table.canonical(asked)
        return table.canonical(served) if served and (by_fallback or not table.knows(asked)) else asked

    def _account(self, exchange: Exchange) -> str | None:
        """One credential is always one account, so a response that names none takes the last one named."""
        if not (key := exchange.caller.key):
            return exchange.organization
        known = self._accounts.get(key)
        if exchange.organization and exchange.organization != known:
            self._accounts.put(key, exchange.organization)
        return exchange.organization or known

    def _link(self, exchange: Exchange, history: History, verdict: Verdict, result: Conclusions) -> Precedent | None:
        """Find the conversation from content alone: by its latest turn, or else by any block that it carries."""
        if not (history.turn or history.last_call or history.trail or history.prefix.compaction):
            return None
        latest = (
            verdict.origins[-1] if verdict.blocks and verdict.blocks[-1].position == history.turn_position else None
        )
        key = latest.exchange if latest else in_service(history.turn, exchange.caller.service)
        if precedent := self._store.precedent(key, exchange.started_at) if key else None:
            result.conversation, result.parent = precedent.conversation, precedent.exchange
            precedent.model = self._model(precedent.model, precedent.served_model, precedent.by_fallback)
            return precedent
        summary = self._store.origins([history.prefix.compaction]) if history.prefix.compaction else []
        if origin := next(filter(None, reversed(summary + verdict.origins)), None):
            result.conversation = origin.conversation
        elif (call := in_service(history.last_call, exchange.caller.service)) and (
            made := self._store.precedent(call, exchange.started_at)
        ):
            result.conversation = made.conversation
        elif verdict.blocks and not result.conversation:
            result.conversation = f"conv_{verdict.blocks[0].signature.hex()[:26]}"
        return None

    def _assess(self, case: Case, setting: Setting, result: Conclusions) -> None:
        result.found = findings(case)
        result.verdict = verdicts.NOTHING_TO_SAY
        if case.verdict.judged or result.found:
            result.verdict = verdicts.stored(case.verdict, (each.finding for each in result.found))
        if case.verdict.blocks:
            result.score = case.answer.score()
            result.lost_blocks = int(case.answer.lost_blocks()) if case.exchange.kind is not Kind.COUNT_TOKENS else 0
            lessons = case.answer.lessons(setting, self._knowledge).items()
            result.lessons = {question: value for question, value in lessons if self._knowledge.learn(question, value)}

    def _remember(
        self, exchange: Exchange, turn: Turn, result: Conclusions, link: Link, returns_thinking: bool
    ) -> None:
        setting, conversation, request = result.setting, result.conversation, exchange.request
        assert setting and conversation
        history = result.history or History()
        canonical = self._knowledge.table.canonical
        producers = [canonical(model) if model else setting.model for model in turn.producers]
        prefix = result.history.prefix if result.history else None
        opening = Origin(exchange.id, conversation, setting, prefix, history.id, history.length, link=link)
        made = dict(origins_of(turn, producers, opening, history))
        # A batch's items come by the hundred thousand, and few are ever continued.
        soon_needed = exchange.item is None
        for signature, origin in made.items():
            if self._store.add_origin(signature, origin, cached=soon_needed):
                self.forget_edits()

        result.turn_key = in_service(history.turn_key(turn.message), exchange.caller.service) if prefix else None
        for thought in turn.message.thoughts:
            if thought.declined:
                made.pop(thought.signature, None)
        result.produced = tuple(made)
        precedent = Precedent(
            exchange.id,
            conversation,
            setting.model,
            request.thinking_mode,
            request.thinking_budget,
            request.effort,
            bool(result.used.cache_read or result.used.cache_write),
            result.produced,
            returns_thinking,
        )
        # Of a conversation that was joined without a parent, only the ledger knows whether it has returned thinking.
        is_whole = returns_thinking or result.parent is not None or conversation == _begun_by(exchange)
        self._store.add_precedent(precedent, result.turn_key, cached=soon_needed and is_whole)
        if exchange.reply.handles:
            self._remember_handles(exchange, turn, setting, result.history)

    def _remember_handles(self, exchange: Exchange, turn: Turn, setting: Setting, history: History | None) -> None:
        held = self._store.extend(history, [turn.echo()]).id if history and exchange.request.thread else None
        handle = Handle(exchange.id, exchange.added, setting.rules, held, setting.system_id, setting.tools_id)
        for digest in exchange.reply.handles:
            self._store.add_handle(digest, handle)


def _begun_by(exchange: Exchange) -> str:
    return "conv_" + exchange.id.removeprefix("tl_")
