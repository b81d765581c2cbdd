"""Publish a run atomically: write it aside, move it into place, then point at it."""

import contextlib
import json
import shutil
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self, TypeVar

from pipeline.config import Config
from pipeline.errors import PipelineError
from pipeline.kde.spaces.alignment import Alignment
from pipeline.outputs.history.history import History
from pipeline.outputs.runs import drafts, latest, retention
from pipeline.outputs.runs.contents import Contents
from pipeline.outputs.runs.layout import MANIFEST, RUNS
from pipeline.outputs.runs.manifest import describe_run
from pipeline.outputs.runs.ranking import Standing
from pipeline.outputs.runs.result import Result
from pipeline.progress import Progress
from pipeline.storage import Place, place_at
from pipeline.storage.parallel import for_each

Value = TypeVar("Value")


class Draft:
    """A draft is a run that is being written. Unless it is published, it leaves nothing."""

    def __init__(self, config: Config) -> None:
        output = config.output
        self.output, self._keep = place_at(output.path, output.storage_options), output.keep_runs
        self.history = History(config) if output.history else None
        # Outside runs/, so that a glob over the runs never meets half of one.
        self._scratch = Place(tempfile.gettempdir()) if self.output.remote else self.output
        self._staging: Path | None = None
        self.run_id = self.fingerprint = ""
        self.is_backfill = False  # Whether `latest` will stay on another run.
        self._made = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._staging is None:
            return
        shutil.rmtree(self._staging, ignore_errors=True)
        if self.output.remote:
            # If this fails, the next run clears what is left.
            with contextlib.suppress(PipelineError), self._writing():
                self.scratch.remove_tree()
                if not (self._final / MANIFEST).exists():
                    self._final.remove_tree()
                (self.output / self._staging.name).remove()

    @property
    def _final(self) -> Place:
        return self.output / RUNS / self.run_id

    @property
    def scratch(self) -> Place:
        """The workers share this folder, which is removed when the run ends."""
        assert self._staging is not None
        remote = self.output / drafts.scratch_name(self.run_id)
        return remote if self.output.remote else Place(str(self._staging / "scratch"))

    @property
    def shared_folder(self) -> Place:
        """The workers write their files of the run here."""
        return self._final if self.output.remote else Place(f"{self._staging}/run")

    def heartbeat(self) -> Place:
        """Write a marker file in the scratch folder, which tells workers that the run is alive."""
        self.write(lambda _: (self.scratch / "alive").write(b"1"))
        return self.scratch / "alive"

    def _writing(self) -> contextlib.AbstractContextManager[None]:
        return self.output.failing_as(PipelineError, "write the run to")

    def alignment(self, config: Config, wanted: Alignment | None = None) -> Alignment | None:
        """Return the cells that the history has for these coordinates, or else the `wanted`."""
        if self.history is None:
            return None
        with self._writing():
            return self.history.terms.alignment(config.axis_names, wanted)

    def check(self) -> None:
        with self._writing():
            latest.check_destination(self.output)
            if self.history:
                self.history.terms.check_config()

    def begin(self, fingerprint: str, as_of: str | None, force: bool) -> Result | None:
        """Start the draft, or return an earlier run that makes this one needless."""
        self.fingerprint, self.run_id = fingerprint, self.run_id or drafts.new_run_id(fingerprint)
        self._staging = Path(self._scratch.url, drafts.draft_name(self.run_id))
        standing = Standing(self.run_id, as_of)
        with self._writing():
            for folder in {self.output, self._scratch}:
                drafts.clear_dead_drafts(folder)
            earlier = None if force else retention.earlier_run(self.output, fingerprint, standing)
            if earlier and (self.history is None or self.history.knows(earlier)):
                self._staging.mkdir(exist_ok=True)
                with latest.exclusively(self.output):
                    return self._tidy(earlier)  # In case a crash cut that short.
            self.is_backfill = bool(as_of) and latest.is_outranked(self.output, standing)
            if self.output.remote:  # This also proves that the run can be written.
                (self.output / self._staging.name).write(b"")
                self._staging.mkdir(0o700, exist_ok=True)
        return None

    def write(self, writer: Callable[..., Value], *arguments: Any) -> Value:
        """Call `writer(*arguments, folder)` on the run's folder."""
        assert self._staging is not None
        with self._writing():
            if not self._made:  # Only once: if another run has cleared it, files are lost.
                (self._staging / "run").mkdir(parents=True, exist_ok=True)
                self._made = True
            return writer(*arguments, self._staging / "run")

    def publish(self, contents: Contents, progress: Progress) -> Result:
        """Write the remaining files, move the run into place, and update `latest`."""
        assert self._staging is not None
        with self._writing():
            if not (self._final / MANIFEST).exists():  # It may, if this is a second attempt.
                self.write(self._finish, contents, progress)
                if self.history:
                    self.history.expect(Result(Place(str(self._staging / "run"))))
                if self.output.remote:
                    self.write(self._upload)
            with latest.exclusively(self.output):
                if not self.output.remote and not self._final.exists():
                    self.write(self._move)
                result = Result(self._final)
                latest.point_at(self.output, result.standing, self._staging)
                return self._tidy(result)

    def _tidy(self, result: Result) -> Result:
        """Bring `latest/`, the history and the kept runs in line, and note it in the result."""
        assert self._staging is not None
        latest.follow_pointer(self.output, self._staging)
        if self.history:
            self.history.update(result, self._staging)
        if self._keep:
            result.deleted_runs = retention.prune(self.output, self._keep, result.standing.run_id)
        result.superseded = latest.is_outranked(self.output, result.standing)
        return result

    def _finish(self, contents: Contents, progress: Progress, folder: Path) -> None:
        started = time.perf_counter()
        for leftover in folder.rglob(".*.tmp"):  # A worker died as it wrote this.
            leftover.unlink(missing_ok=True)
        writers = contents.writers()
        with progress.step("Writing", len(writers)) as advance:
            for write in writers:
                write(folder)
                advance()
        (folder / MANIFEST).unlink(missing_ok=True)
        seconds = time.perf_counter() - started
        on_disk = not self.output.remote
        with ThreadPoolExecutor(2) as pool:  # The disk catches up while the checksums are taken.
            flushed = pool.map(latest.flush, list(folder.rglob("*")) if on_disk else [])
            facts = contents.describe()
            manifest = describe_run(facts, self.run_id, self.fingerprint, folder, seconds)
            list(flushed)
        (folder / MANIFEST).write_text(_as_json(manifest))
        if on_disk:
            latest.flush(folder / MANIFEST)
            latest.flush(folder)

    def _move(self, folder: Path) -> None:
        final = Path(self._final.url)
        final.parent.mkdir(exist_ok=True)
        folder.rename(final)
        latest.flush(final.parent)

    def _upload(self, folder: Path) -> None:
        """Upload the folder. One with no manifest is no run, so the manifest goes last."""
        final: Any = self._final
        names = Place(str(folder)).files().keys() - {MANIFEST}
        for_each(final, lambda name: (final / name).upload(str(folder / name)), sorted(names))
        if not (self.output / folder.parent.name).exists():
            raise PipelineError("Another run took this one for dead, and cleared its files.")
        (final / MANIFEST).upload(str(folder / MANIFEST))


def _as_json(manifest: dict[str, Any]) -> str:
    """Return the manifest with one input to a line: there may be many, and indenting is slow."""
    inputs = json.dumps(manifest["inputs"]).replace('}, {"path"', '},\n    {"path"')
    head, mark, tail = json.dumps(manifest | {"inputs": 0}, indent=2).partition('\n  "inputs": ')
    return f"{head}{mark}[\n    {inputs[1:-1]}\n  ]{tail[1:]}\n"
