"""The proxy's path from bytes to a row, without sockets: the real reader, journal record, ingest and tables."""

import itertools
from datetime import UTC, datetime

import msgspec
import orjson
from sqlalchemy import create_engine

from proxy.billing.book import PriceBook
from proxy.binding.digests import Digester, derive_key
from proxy.binding.models import ModelTable
from proxy.binding.reading import RequestReader
from proxy.binding.replies import reply_facts
from proxy.exchange import Caller, Exchange, Outcome
from proxy.health import Health
from proxy.ledger import schema
from proxy.ledger.ingest import Ingest, IngestSetup
from proxy.wire.reply import JsonReader, StreamReader
from proxy.wire.routes import Kind

KEY = derive_key("a dummy secret for tests")


class Pipeline:
    """One proxy's reader, journal and writer's caches."""

    def __init__(self):
        self.health, self.journal = Health(), []
        self._setup = IngestSetup("check", ModelTable(), PriceBook(), self.health, lambda: self.reader.forget())
        self.restart()

    def restart(self):
        """Forget all that is not in the database."""
        self.reader, self.ingest = RequestReader(KEY), Ingest(self._setup)

    def observe(self, name, at, caller, body, answer):
        """Journal a request with the simulator's answer to it."""
        reading = self.reader.read(orjson.dumps(body))
        reader = StreamReader() if answer.events else JsonReader()
        frames = (b"event: %b\ndata: %b\n\n" % (e["type"].encode(), orjson.dumps(e)) for e in answer.events or ())
        reader.feed(b"".join(frames) or orjson.dumps(answer.body))
        reader.close()
        exchange = Exchange(
            f"tl_{name}",
            at,
            Kind.MESSAGE,
            "POST",
            "/v1/messages",
            caller,
            Outcome.COMPLETED if answer.status == 200 else Outcome.UPSTREAM_ERROR,
            answer.status,
            organization=answer.headers.get("anthropic-organization-id"),
            request=reading.facts,
            history=reading.record,
            continues=reading.continues,
            reply=reply_facts(reader.reply, Digester(KEY), in_thread=reading.facts.thread is not None),
        )
        self.journal.append(msgspec.json.encode(exchange))
        self.reader.remember(reading)

    def store(self, connection, count=None):
        """Ingest the oldest records of the journal, or all of them."""
        lines, self.journal[:count] = self.journal[:count], []
        stored = self.ingest.write(connection, [msgspec.json.decode(line, type=Exchange) for line in lines])
        assert not +self.health.troubles, self.health.troubles
        return stored


class Bench(Pipeline):
    def __init__(self):
        super().__init__()
        self._connection, self._numbers = create_engine("sqlite://").connect(), itertools.count()
        schema.metadata.create_all(self._connection)

    def record(self, body, answer, key="test-key"):
        self.observe(next(self._numbers), datetime.now(UTC), Caller(key=key), body, answer)

    def drain(self):
        """Ingest the journal, and return the conclusions on each record."""
        return [each.conclusions for each in self.store(self._connection)]
