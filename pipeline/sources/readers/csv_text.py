"""Read a CSV file's cells as text, in one strict pass with Python's `csv` module.

That module refuses a quote that is never closed. Arrow's reader and DuckDB's are faster, but with
rows of uneven length they take the rest of the file for one cell.
"""

import contextlib
import csv
import io
import itertools
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, TextIO

import pyarrow as pa

from pipeline.config.source import Csv
from pipeline.errors import DataError
from pipeline.kde.core.points import batch_rows
from pipeline.sources.tables.files import DataFile
from pipeline.sources.tables.signatures import refuse_other_formats

HEADER_WITHIN = 10_000  # Lines. Titles and notes may come first.
REMOTE_BUFFER = 1 << 23  # Bytes in one request.

_DELIMITERS = ",;\t|"
_COMPRESSIONS = {"gz": "gzip", "zst": "zstd"}
_LONGEST_CELL = 1 << 24  # Characters. It also bounds what a quote that is never closed can take.
_BATCH_ROWS = batch_rows(2)
_ROWS_AT_A_TIME = 256  # More would wake the garbage collector, which then takes most of the time.


class Header(NamedTuple):
    delimiter: str
    line: int  # How many lines come before it.
    names: list[str]


@contextlib.contextmanager
def _text_of(file: DataFile, options: Csv) -> Iterator[TextIO]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    compression = _COMPRESSIONS.get(file.path.rpartition(".")[2].lower())
    encoding = "utf-8-sig" if options.encoding in ("utf-8", "utf8") else options.encoding
    with file.opened() as raw:
        try:
            stream = pa.input_stream(
                raw, compression, REMOTE_BUFFER if file.place.remote else 1 << 16
            )
            yield io.TextIOWrapper(stream, encoding, newline="")
        except UnicodeError:
            if not compression:
                refuse_other_formats(file)
            raise DataError(
                f"{file.path} is not {options.encoding} text. Set input.csv.encoding, such as "
                "cp1252 or utf-16."
            ) from None
        except OSError as error:
            if error.errno or not compression:
                raise
            raise DataError(
                f"{file.path} is cut short or damaged, or is not {compression}. Write it again, or "
                f"move it out of the input. ({error})"
            ) from None


def _records(lines: Iterable[str], delimiter: str, options: Csv) -> Any:
    return csv.reader(
        lines,
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if options.quote else csv.QUOTE_NONE,
        escapechar=options.escape,
        skipinitialspace=True,
        strict=True,
    )


def find_header(file: DataFile, options: Csv, columns: Sequence[str]) -> Header:
    """Return the line, and the separator, that name the most of these columns.

    Of several, it is the first with the most cells, and a comment only if there is no other.
    """
    names = {name.casefold() for name in columns}
    # Folders may give some of the columns, and then the search need not go on for those.
    needed = names - {key.casefold() for key in file.partition_values}
    with _text_of(file, options) as text:
        lines = text.readlines(1 << 20)[:HEADER_WITHIN]
    best, best_score, last_line = None, (0, False, 0), len(lines)
    for header in _candidates(lines, options.delimiter or _DELIMITERS, options) if names else ():
        if header.line > last_line:
            break
        cells, is_comment = {name.casefold() for name in header.names}, lines[header.line][0] == "#"
        score = len(names & cells), not is_comment, len(header.names)
        if score[0] and score > best_score:
            best, best_score = header, score
            if needed <= cells and not is_comment:
                last_line = header.line + 10  # A title may be just a column's name.
    if best := best or _likely_header(lines, options):
        return best
    raise DataError(f"{file.path} is empty. Write it again, or move it out of the input.")


def _candidates(lines: list[str], delimiters: str, options: Csv) -> Iterator[Header]:
    """Yield the record that starts at each line, as each separator would split it."""
    for number, delimiter in itertools.product(range(len(lines)), delimiters):
        with contextlib.suppress(csv.Error):
            cells = next(_records(lines[number : number + 20], delimiter, options))
            yield Header(delimiter, number, [cell.strip() for cell in cells])


def _likely_header(lines: list[str], options: Csv) -> Header | None:
    """Return the first full line, for a file of which no column is known."""
    filled = (
        header
        for header in _candidates(lines, options.delimiter or _DELIMITERS, options)
        if any(header.names) and (header.line + 1 == len(lines) or lines[header.line][0] != "#")
    )
    candidates = list(itertools.islice(filled, 400))
    shapes = Counter((header.delimiter, len(header.names)) for header in candidates)
    if not shapes:
        return None
    # The separator is the one that cuts the most lines alike. Commas may be decimal marks.
    delimiter, width = max(
        shapes, key=lambda shape: (shape[1] > 1, shapes[shape], shape[0] != ",", shape[1])
    )
    full = min(max(width - 1, 2), width)  # An index column may have no name.
    alike = (header for header in candidates if header.delimiter == delimiter)
    return max(alike, key=lambda header: min(sum(map(bool, header.names)), full))


def read_cells(
    file: DataFile, options: Csv, header: Header, indices: Sequence[int]
) -> Generator[dict[int, pa.Array], None, None]:
    """Yield batches of the rows under the header, with the columns at these indices.

    A row with fewer cells than the header is filled with empty ones, and one with more is refused.
    """
    width = max((k + 1 for k, name in enumerate(header.names) if name), default=1)
    columns: dict[int, list[str]] = {index: [] for index in indices}
    rows = 0

    def batch() -> dict[int, pa.Array]:
        return {index: pa.array(cells, pa.string()) for index, cells in columns.items()}

    with _text_of(file, options) as text:
        records = _records(itertools.islice(text, header.line, None), header.delimiter, options)
        # In a single column, a blank line is a missing value.
        body = itertools.islice(records if width == 1 else filter(None, records), 1, None)
        while True:
            chunk: list[list[str]] = []
            try:
                chunk.extend(itertools.islice(body, _ROWS_AT_A_TIME))
            except csv.Error as error:
                raise DataError(
                    f"{file.path}, row {rows + len(chunk) + 1:,} opens a quote that does not close "
                    f"at the end of a cell ({error}). Mend the row. If no cell is quoted, set "
                    'input.csv.quote: "". If a backslash comes before the quotes inside cells, set '
                    "input.csv.escape: '\\'."
                ) from None
            if not chunk:
                break
            if set(map(len, chunk)) != {width}:
                _pad_rows(chunk, width, file, rows)
            for index, cells in columns.items():
                cells.extend(map(itemgetter(index), chunk))
            rows += len(chunk)
            if len(columns[indices[0]]) >= _BATCH_ROWS:
                yield batch()
                columns = {index: [] for index in indices}
        if columns[indices[0]]:
            yield batch()


def _pad_rows(records: list[list[str]], width: int, file: DataFile, rows_before: int) -> None:
    for row, cells in enumerate(records, start=rows_before + 1):
        if "".join(cells[width:]).strip():
            raise DataError(
                f"{file.path}, row {row:,} has more cells than the header. Quote values that hold "
                "the separator, or set input.csv.delimiter."
            )
        cells += [""] * (width - len(cells))
