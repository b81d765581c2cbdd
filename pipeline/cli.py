"""The `kde-pipeline` command."""

import argparse
import signal
import sys
from collections.abc import Sequence

from pipeline import __version__
from pipeline.errors import PipelineError


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kde-pipeline",
        description="Density grids and haversine maps from partitioned Parquet.",
        epilog="Exit status: 0 done, 2 bad config or usage, 3 bad data, 1 anything else.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    run = commands.add_parser("run", help="run a job", description="Run a job and publish it.")
    run.add_argument("config", metavar="CONFIG", help="the job's YAML file")
    run.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="a.b=VALUE",
        help="override a key; VALUE is YAML (may be repeated)",
    )
    run.add_argument(
        "--prefect",
        action=argparse.BooleanOptionalAction,
        help="run as a Prefect flow, on the embedded server if none is configured "
        "(default: only if a server is configured)",
    )
    run.set_defaults(command=_run)
    return parser


def _run(arguments: argparse.Namespace) -> None:
    from pipeline.config import load_config

    config = load_config(arguments.config, arguments.set)

    from pipeline.flows.server import server_is_configured
    from pipeline.job import run_job
    from pipeline.outputs.closing import closing_summary
    from pipeline.progress import Progress, ProgressBar

    if server_is_configured() if arguments.prefect is None else arguments.prefect:
        from pipeline.flows.density import run_as_flow

        result = run_as_flow(config)
    else:
        plain = Progress(lambda line: print(line, file=sys.stderr))
        result = run_job(config, ProgressBar() if sys.stderr.isatty() else plain)
    print(closing_summary(result))


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    # As an exit, SIGTERM stops the workers and the embedded server, and clears the half-made run.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        arguments.command(arguments)
    except PipelineError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
    return 0
