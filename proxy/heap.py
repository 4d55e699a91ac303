"""Giving freed memory back to the system."""

import asyncio
import ctypes

_TRIM_SECONDS = 5


async def keep_trimmed() -> None:
    """glibc keeps what a burst of responses or a large body has freed, unless it lies at the heap's very end."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # other C libraries have none
    while trim:
        await asyncio.sleep(_TRIM_SECONDS)
        await asyncio.to_thread(trim, 0)
