"""`thinkledger serve`."""

import gc
import sys

import click
import uvloop
from yarl import URL

from .. import server
from ..app import Proxy
from ..settings import Settings
from .options import with_settings

# At the default of 700, the collector keeps walking requests and batches that are about to be freed anyway.
_YOUNG_OBJECTS = 10_000
# The event loop waits this long for each busy thread, each time that it needs the GIL. The default is 5 ms.
_SWITCH_SECONDS = 0.001


@click.command()
@click.option("--upstream", metavar="URL", help="Where a request goes by default.  [default: the Claude API]")
@click.option("--host", metavar="ADDRESS", help="The address for traffic.  [default: 127.0.0.1]")
@click.option("--port", metavar="PORT", help="The port for traffic.  [default: 8787]")
@click.option("--admin-port", metavar="PORT", help="The port for probes, status and metrics.  [default: 8788]")
@click.option("--binding", metavar="MODE", help="off, report, error, drop_block or recover.  [default: report]")
@with_settings("upstream", "host", "port", "admin_port", "binding")
def serve(settings: Settings) -> None:
    """Relay and record traffic until stopped."""
    gc.set_threshold(_YOUNG_OBJECTS)
    sys.setswitchinterval(_SWITCH_SECONDS)
    uvloop.run(server.serve(settings, _announce))


def _announce(proxy: Proxy, traffic: URL, admin: URL) -> None:
    others = "".join(f"  upstream  {name}: {each.url}\n" for name, each in proxy.settings.upstreams.items())
    click.echo(
        f"thinkledger is relaying to {proxy.settings.upstream}\n{others}"
        f"  base_url  {traffic}  (add /s/NAME to name a service)\n"
        f"  admin     {admin}\n"
        f"  ledger    {proxy.database.name}"
    )
