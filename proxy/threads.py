"""Calls that may never return. In a pool they would hold up the process's exit, and in the loop's, name lookups too."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")
_LAST_WAIT_SECONDS = 1


def start_in_own_thread(work: Callable[[], Result]) -> asyncio.Future[Result]:
    """Do not cancel the future: the work cannot be stopped."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="thinkledger-call", daemon=True).start()
    return asyncio.wrap_future(outcome)


async def in_own_thread(work: Callable[[], Result]) -> Result:
    waiting = start_in_own_thread(work)
    try:
        return await asyncio.shield(waiting)
    except asyncio.CancelledError:
        await asyncio.wait([waiting], timeout=_LAST_WAIT_SECONDS)  # let a transaction end before its database closes
        raise
