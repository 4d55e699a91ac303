"""Replicas without sockets: each has a reader, a journal and a writer's caches of its own, on one ledger."""

import random
from datetime import UTC, datetime, timedelta

import orjson
from sqlalchemy import select

from proxy.exchange import Caller
from proxy.ledger import schema
from proxy.ledger.database import Database
from proxy.simulator import Simulator

from ..binding.bench import Pipeline
from ..binding.talks import ACCOUNTS, Talk
from ..simulator.chat import Chat

START = datetime(2027, 1, 1, tzinfo=UTC)


class Replica(Pipeline):
    def __init__(self, database):
        super().__init__()
        self.database = database

    def record(self, body, answer, at, key="test-key", service="app"):
        self.observe(f"{at:%Y%m%d%H%M%S}", at, Caller(service, key=key), body, answer)

    def write(self, count=None):
        """Write the oldest records of the journal, or all of them, and return their rows as first stored."""
        with self.database.writing() as connection:
            return [each.row for each in self.store(connection, count)]


class RecordedChat(Chat):
    """Each request goes into the journal of `replica`, a second after `now`."""

    def __init__(self, replica, now=START, service="app", simulator=None, **fields):
        super().__init__(simulator, **fields)
        self.replica, self.now, self.service = replica, now, service

    def send(self, **fields):
        answer = super().send(**fields)
        self.now += timedelta(seconds=1)
        body = {**self.fields, "messages": self.messages, **fields}
        self.replica.record(body, answer, self.now, service=self.service)
        return answer


class _Traffic(list):
    def record(self, body, answer, key):
        self.append((orjson.loads(orjson.dumps(body)), answer, START + timedelta(seconds=len(self)), key))


def traffic(seed, conversations):
    """Random conversations with edits, forks, threads, summaries and bypassed turns, as arguments for `record`.

    All are on one account and on models that the table knows. What the API teaches about others is learnt in the order
    of writing, which is the one thing that replicas do not promise to match.
    """
    chance, requests = random.Random(seed), _Traffic()
    simulator = Simulator(organizations=ACCOUNTS, older_accounts=["older"], urls={}, log_size=0)
    for _ in range(conversations):
        talk = _KnownTalk(chance, simulator, requests)
        talk.traits.discard("accounts")
        talk.hold(chance.randint(3, 9))
    return requests


class _KnownTalk(Talk):
    def body(self, messages, **fields):
        self.model = self.model.replace("opus-5-6", "opus-5-5")
        return super().body(messages, **fields) | {"stream": False}


def new_ledger(url, file):
    database = Database(url, file)
    database.migrate()
    return database


def table(database, name, *without):
    """A table's rows in a fixed order."""
    columns = [column for column in schema.metadata.tables[name].columns if column.name not in without]
    with database.reading() as connection:
        return sorted((row._asdict() for row in connection.execute(select(*columns))), key=repr)
