"""Work on one very large body in a process of its own, since a JSON parser holds the GIL until it is done."""

import asyncio
import pickle
import sys
from collections.abc import Callable

from .bodies import LARGEST_MESSAGE, SLICE_BYTES, slices
from .compression import decompressed

UNREADABLE = (ValueError, TypeError, RecursionError)
"""Bad compression or JSON, a lone surrogate, or nesting past what the parser or orjson's writer takes."""
ON_THREAD_BYTES = 16 << 20
_AT_ONCE = 2
_SECONDS = 60
_UNREADABLE_STATUS = 65


class Children:
    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def run(self, work: Callable[[bytes], bytes], body: bytes, encoding: str) -> bytes:
        """What `work`, which must pickle, makes of the decompressed body."""
        # The wait for a turn counts too, since a request or the end of its response waits for this.
        async with asyncio.timeout(_SECONDS), self._turns:
            status, output = await _through_child(pickle.dumps((work, encoding)), body)
        if status == _UNREADABLE_STATUS:
            raise ValueError("the child could not read the body")
        if status:
            raise ChildProcessError(f"the child ended with {status}")
        return await asyncio.to_thread(b"".join, output)


async def _through_child(order: bytes, body: bytes) -> tuple[int, list[bytes]]:
    pipe, output = asyncio.subprocess.PIPE, []
    # -P keeps the working directory off the import path. A session of its own spares the child a terminal's Ctrl-C.
    command = (sys.executable, "-P", "-m", __name__)
    child = await asyncio.create_subprocess_exec(
        *command, stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.DEVNULL, start_new_session=True
    )
    assert child.stdin and child.stdout
    try:
        child.stdin.write(order)
        async for piece in slices(body):
            child.stdin.write(piece)
            await child.stdin.drain()
        child.stdin.close()
        while chunk := await child.stdout.read(SLICE_BYTES):
            output.append(chunk)
        return await child.wait(), output
    finally:
        if child.returncode is None:
            child.kill()


def main() -> None:
    work, encoding = pickle.load(sys.stdin.buffer)
    try:
        sys.stdout.buffer.write(work(decompressed(sys.stdin.buffer.read(), encoding, LARGEST_MESSAGE)))
    except UNREADABLE:
        sys.exit(_UNREADABLE_STATUS)


if __name__ == "__main__":
    main()
