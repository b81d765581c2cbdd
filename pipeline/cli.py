"""Run the `kde-pipeline` command. Subcommands import what they need, so help comes at once."""

import argparse
import atexit
import contextlib
import gc
import io
import json
import logging
import os
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

from pipeline import __version__
from pipeline.errors import PipelineError
from pipeline.startup import quick_start

if TYPE_CHECKING:
    from pipeline.config import Config
    from pipeline.outputs.runs.result import Result
    from pipeline.progress import Progress

SECONDS_TO_STOP = 25  # After SIGTERM. Kubernetes kills after 30.
SECONDS_AFTER_CTRL_C = 1.5


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kde-pipeline",
        description="Density grids and haversine maps from Parquet, Delta, Iceberg and CSV.",
        epilog="Exit status: 0 done, 2 bad config or usage, 3 bad data, 1 anything else.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(
        name: str, summary: str, command: Callable[[argparse.Namespace], str]
    ) -> argparse.ArgumentParser:
        sentence = f"{summary[0].upper()}{summary[1:]}."
        subparser = commands.add_parser(name, help=summary, description=sentence)
        subparser.set_defaults(command=command)
        return subparser

    run = add("run", "run a job and publish it", _run)
    backfill = add("backfill", "run a job for each as-of in a range, a bucket apart", _backfill)
    backfill.add_argument("--from", dest="first", metavar="TIME", required=True, help="an as-of")
    backfill.add_argument("--to", dest="last", metavar="TIME", required=True, help="the last one")
    plan = add("plan", "say what a job would read, hold and write", _plan)
    init = add("init", "print a starter config for a table", _init)
    init.add_argument(
        "input", metavar="INPUT", nargs="?", help="a path, unless --set gives input.table"
    )
    serve = add("serve", "run each config on its schedule, through a Prefect server", _serve)
    serve.add_argument("configs", metavar="CONFIG", nargs="+")
    for command in (run, backfill, plan, init, serve):
        command.add_argument(
            "--set",
            action="append",
            default=[],
            metavar="a.b=VALUE",
            help="override a key; VALUE is YAML (may be repeated)",
        )
    for job in (run, backfill, plan):
        job.add_argument("config", metavar="CONFIG", help="the job's YAML file")
    for job in (run, plan):
        job.add_argument("--as-of", metavar="TIME", help="end the time window here, not now")
    for job in (run, backfill):
        job.add_argument("--force", action="store_true", help="run even if nothing has changed")
        job.add_argument(
            "--prefect",
            action=argparse.BooleanOptionalAction,
            help="run as a Prefect flow, on the embedded server if none is configured "
            "(default: only if a server is configured)",
        )
    run.add_argument("--json", action="store_true", help="print the outcome as one JSON object")
    verify = add("verify", "recheck a run's files, inputs and cells", _verify)
    verify.add_argument("output", metavar="OUTPUT", help="an output path, or one run's folder")
    warm = add("warm", "compile the loops that these jobs need, or the common ones", _warm)
    warm.add_argument("configs", metavar="CONFIG", nargs="*")
    add("schema", "print a JSON Schema of the config, for editors", _schema)
    return parser


def _progress() -> "Progress":
    from pipeline.progress import Progress, ProgressBar

    if sys.stderr.isatty():
        return ProgressBar()
    return Progress(_log)


def _log(line: str) -> None:
    print(datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"), line, file=sys.stderr)


def _run(arguments: argparse.Namespace) -> str:
    from pipeline.config import load_config

    config = load_config(arguments.config, arguments.set)

    from pipeline.outputs.text.closing import closing_facts, closing_summary

    if arguments.as_of and not (config.input.time and config.input.time.window):
        print("warning: --as-of has no effect without input.time.window.", file=sys.stderr)
    result = _run_once(config, arguments, arguments.as_of)
    with quick_start():
        return json.dumps(closing_facts(result)) if arguments.json else closing_summary(result)


def _run_once(
    config: "Config", arguments: argparse.Namespace, as_of: str | None
) -> "Result | None":
    from pipeline.flows.server import server_is_configured
    from pipeline.job import run_job

    with contextlib.redirect_stdout(sys.stderr):  # Standard output is for the outcome alone.
        if server_is_configured() if arguments.prefect is None else arguments.prefect:
            from pipeline.flows.density import run_as_flow

            return run_as_flow(config, as_of, arguments.force)
        with quick_start():
            return run_job(config, _progress(), as_of=as_of, force=arguments.force)


def _backfill(arguments: argparse.Namespace) -> str:
    from pipeline.config import load_config

    config = load_config(arguments.config, arguments.set)
    from pipeline.commands.backfill import as_ofs, backfill

    times, run = (
        as_ofs(config, arguments.first, arguments.last),
        partial(_run_once, config, arguments),
    )
    return backfill(config, times, run, arguments.force, _progress())


def _plan(arguments: argparse.Namespace) -> str:
    from pipeline.config import load_config

    config = load_config(arguments.config, arguments.set)

    from pipeline.commands.forecast import forecast

    with config.variables.kept_out_of_errors():
        return forecast(config, arguments.as_of).as_text()


def _init(arguments: argparse.Namespace) -> str:
    from pipeline.commands.starter import starter_config

    return starter_config(arguments.input, arguments.set)


def _serve(arguments: argparse.Namespace) -> str:
    from pipeline.flows.serving import serve_configs

    serve_configs(arguments.configs, arguments.set)
    return "Stopped, and the schedules are paused."


def _verify(arguments: argparse.Namespace) -> str:
    from pipeline.commands.verification import verify

    return verify(arguments.output, _progress())


def _warm(arguments: argparse.Namespace) -> str:
    from pipeline.commands.warming import warm

    return warm(arguments.configs, _progress())


def _schema(_: argparse.Namespace) -> str:
    from pipeline.config.json_schema import json_schema

    return json.dumps(json_schema(), indent=2)


def _stop(number: int, _frame: object) -> None:
    """Raise a signal as an exception, which stops the workers and clears the half-written run.

    It stops the embedded server too. It may land while a library holds a lock, hence the deadline.
    """
    signal.signal(signal.SIGALRM, lambda *_: _give_up(128 + number))
    # Dask would log a traceback for each connection that the stop cuts.
    logging.getLogger("distributed").handlers[:] = [logging.NullHandler()]
    interrupted = number == signal.SIGINT
    signal.setitimer(signal.ITIMER_REAL, SECONDS_AFTER_CTRL_C if interrupted else SECONDS_TO_STOP)
    raise KeyboardInterrupt if interrupted else SystemExit(128 + number)


def _give_up(status: int) -> None:
    import psutil

    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            child.kill()
    os._exit(status)


def _unexpected(error: Exception) -> str:
    """Describe a failure that no check foresaw, in one line that says where it arose."""
    if isinstance(error, MemoryError):
        return "Out of memory. `kde-pipeline plan` says how much a job needs."
    from pipeline.config.paths import without_queries

    frame = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"Unexpected {type(error).__name__} at {os.path.basename(frame.filename)}:{frame.lineno}: "
        f"{without_queries(str(error)):.300}. For the whole traceback, set KDE_PIPELINE_DEBUG=1."
    )


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    # Collecting cycles among the libraries' objects, at import and at exit, outlasts a small job.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, _stop)
    # `serve` has nothing to abandon, and needs time to pause its schedules.
    if arguments.command is not _serve and signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, _stop)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A column's name must not fail a finished run.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        print(arguments.command(arguments))
    except PipelineError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
    except Exception as error:
        if os.environ.get("KDE_PIPELINE_DEBUG"):
            raise
        print(f"error: {_unexpected(error)}", file=sys.stderr)
        return 1
    return 0
