"""Two replicas behind nginx on PostgreSQL, restarted and killed under load: `python -m tests.benchmarks.soak`.

It needs Linux, nginx and PostgreSQL's programs, starts them itself on loopback, and exits with 1 if a promise broke.
The faults come first. The replicas then run undisturbed, since only a process that lives on can show its memory flat.
"""

import argparse
import asyncio
import contextlib
import json
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from yarl import URL

from ..faults.load import Load, PacedApi
from ..faults.postgres import free_port, own_postgres
from ..harness import SECRET, app_for, listening, served

SITE = Path(__file__).parents[2] / "deploy/nginx/thinkledger.conf"
FAULTS = (
    *("restart 0", "restart 1", "kill 0", "kill 1"),
    *("database down", "restart 0", "kill 1", "database up"),
    *("kill 0", "restart 1", "restart 0", "kill 1"),
)
_FAULTY_SHARE = 0.5
_MEMORY_SAMPLES = 10
_MOST_GROWTH = 1.02
_ENV = {"THINKLEDGER_SECRET": SECRET}


class Replica:
    def __init__(self, upstream, data_dir, database):
        self.port, self._arguments, self._database = free_port(), (upstream, data_dir), database
        self.stack = contextlib.AsyncExitStack()
        self.kills = []

    async def start(self):
        running = served(*self._arguments, "--port", str(self.port), database=self._database, env=_ENV)
        self.proxy = await self.stack.enter_async_context(running)

    async def restart(self):
        await self.stack.aclose()
        assert self.proxy.process.returncode == 0
        await self.start()

    async def kill(self):
        began = time.monotonic()
        self.proxy.process.kill()
        await self.proxy.process.wait()
        self.kills.append((began, time.monotonic()))
        await self.stack.aclose()
        await self.start()

    def was_killed_during(self, failure):
        return any(failure.started <= ended and began <= failure.ended for began, ended in self.kills)

    def memory_mb(self):
        status = Path(f"/proc/{self.proxy.process.pid}/status").read_text()
        return round(int(re.search(r"VmRSS:\s+(\d+)", status)[1]) / 1024, 1)


@contextlib.contextmanager
def nginx(folder, replicas):
    """The shipped configuration, with only its addresses changed. Yields its URL."""
    port, site = free_port(), SITE.read_text()
    servers = "".join(f"server 127.0.0.1:{replica.port} max_fails=0;" for replica in replicas)
    for shipped, ours in (("server 127.0.0.1:8787 max_fails=0;", servers), ("127.0.0.1:8080", f"127.0.0.1:{port}")):
        assert shipped in site
        site = site.replace(shipped, ours)
    spools = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    log = "log_format routes '$http_x_attempt $upstream_addr'; access_log routes routes;"
    (folder / "nginx.conf").write_text(f"daemon off; pid pid; events {{}} http {{ {spools} {log}\n{site} }}")
    with subprocess.Popen(["nginx", "-p", folder, "-c", "nginx.conf", "-e", "errors"]) as process:
        try:
            while not (folder / "pid").exists():
                assert process.poll() is None, (folder / "errors").read_text()
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


async def disturb(replicas, postgres, seconds):
    began = time.monotonic()
    for number, fault in enumerate(FAULTS, 1):
        await asyncio.sleep(began + seconds * number / len(FAULTS) - time.monotonic())
        print(f"{time.monotonic() - began:4.0f} s  {fault}", file=sys.stderr)
        action, subject = fault.split()
        if action == "database":
            await asyncio.to_thread(postgres.crash if subject == "down" else postgres.start)
        else:
            await getattr(replicas[int(subject)], action)()


async def watch_memory(replicas, seconds):
    samples = []
    for _ in range(_MEMORY_SAMPLES):
        await asyncio.sleep(seconds / _MEMORY_SAMPLES)
        samples.append([replica.memory_mb() for replica in replicas])
    return list(zip(*samples, strict=True))


async def soak(folder, postgres, seconds, clients):
    api, load = PacedApi(0.25), Load(clients, pause_seconds=0.1)
    async with listening(app_for(api.handle)) as upstream, contextlib.AsyncExitStack() as stack:
        replicas = [Replica(upstream, folder / name, postgres.url) for name in ("first", "second")]
        for replica in replicas:
            stack.push_async_exit(replica.stack)
        await asyncio.gather(*(replica.start() for replica in replicas))
        with nginx(folder, replicas) as url:
            async with load.against(url):
                await disturb(replicas, postgres, seconds * _FAULTY_SHARE)
                memory = await watch_memory(replicas, seconds * (1 - _FAULTY_SHARE))
        await replicas[1].proxy.written()
        rows = await replicas[0].proxy.rows()

    # The last address on a line is the replica that took the request.
    lines = map(str.split, (folder / "routes").read_text().splitlines())
    ports = {line[0]: URL(f"//{line[-1]}").port for line in lines}
    killed = [
        failure
        for failure in load.failures
        if any(ports[failure.attempt] == each.port and each.was_killed_during(failure) for each in replicas)
    ]
    half = _MEMORY_SAMPLES // 2
    broken = {fault: len(ids) for fault, ids in load.audit(rows).items()} | {
        "failed_otherwise": len(load.failures) - len(killed),
        "sent_twice": sum(count > 1 for count in api.received.values()),
        "memory_grows": sum(max(each[half:]) > _MOST_GROWTH * max(each[:half]) for each in memory),
    }
    return {
        "finished": len(load.finished),
        "with_dropped_thinking": sum(map(bool, load.finished.values())),
        "requests_by_replica": sorted(Counter(ports.values()).values()),
        "rows": len(rows),
        "failed_on_a_killed_replica": len(killed),
        "memory_mb": memory,
        "broken": {fault: count for fault, count in broken.items() if count},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--clients", type=int, default=16)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, own_postgres() as postgres:
        figures = asyncio.run(soak(Path(folder), postgres, options.seconds, options.clients))
    for name, value in figures.items():
        print(f"{name:27} {json.dumps(value)}")
    sys.exit(bool(figures["broken"]))


if __name__ == "__main__":
    main()
