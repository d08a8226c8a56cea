"""The command line: a thin skin over the public functions."""

import gc
import io
import logging
import os
import sys
from typing import Annotated

import typer

from noisewall.cli import (
    assessing,
    auditing,
    exporting,
    joint,
    ledger,
    local,
    protecting,
    protecting_tables,
    querying,
    releasing,
    starting,
    streams,
    synthesising,
)
from noisewall.cli.common import new_app
from noisewall.errors import NoisewallError, log

# By the number that `mallopt` knows it by: its environment variable, and its value in bytes.
_MALLOC_OPTIONS = {-1: ("MALLOC_TRIM_THRESHOLD_", 1 << 27), -3: ("MALLOC_MMAP_THRESHOLD_", 1 << 25)}

app = new_app("Differentially private tables and microdata that add up across a geography.")
app.add_typer(releasing.app)
app.add_typer(assessing.app)
app.add_typer(starting.app)
app.add_typer(querying.app)
app.add_typer(synthesising.app)
app.add_typer(auditing.app, name="audit")
protecting.app.add_typer(protecting_tables.app)
app.add_typer(protecting.app, name="protect")
app.add_typer(local.app, name="local")
app.add_typer(joint.app, name="joint")
app.add_typer(streams.app, name="stream")
app.add_typer(exporting.app, name="export")
app.add_typer(ledger.app, name="ledger")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"noisewall {version('noisewall')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


class _Notices(logging.Handler):
    """Writes to the standard error of the moment, which progress bars redirect."""

    def emit(self, record: logging.LogRecord) -> None:
        print(f"note: {record.getMessage()}", file=sys.stderr)


def _keep_freed_memory() -> None:
    """Tell the C library on Linux to reuse large arrays' memory, as new pages are slow to get."""
    if sys.platform == "linux":
        import ctypes

        if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
            for option, (name, size) in _MALLOC_OPTIONS.items():
                if name not in os.environ:
                    set_option(option, size)
                    os.environ[name] = str(size)  # for worker processes


def main() -> None:
    # Work is threaded across families, and idle BLAS threads would only burn time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Loading libraries makes millions of lasting objects, and collecting among them is slow.
    gc.set_threshold(500_000, 50, 100)
    _keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    log.setLevel(logging.INFO)
    log.handlers = [_Notices()]
    try:
        app(prog_name="noisewall")
    except NoisewallError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    finally:
        gc.freeze()
