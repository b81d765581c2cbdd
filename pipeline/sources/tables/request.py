"""Tell a table format what a job wants of the table."""

import hashlib
import importlib
from typing import TYPE_CHECKING, Any, NamedTuple

from pipeline.errors import ConfigError
from pipeline.sources.tables.schema import TableSchema

if TYPE_CHECKING:
    from pipeline.sources.selection.selection import Selection


class TableRequest(NamedTuple):
    """A format may leave out files that the selection rules out, but it need not."""

    output: str  # The job's output path, whose files are no input.
    selection: "Selection | None" = None
    version: int | None = None

    @property
    def names(self) -> list[str] | None:
        """The job reads these columns, or if it is None, any."""
        return self.selection.stored_names if self.selection else None

    @property
    def selecting(self) -> list[str]:
        return self.selection.stored(self.selection.selecting) if self.selection else []


def library(name: str, extra: str, what: str) -> Any:
    """Import the library of a table format, or say how to install it."""
    try:
        return importlib.import_module(name)
    except ImportError:
        raise ConfigError(
            f"{what} needs {name.partition('.')[0]}, which is not installed. Install the {extra} "
            f'extra: pip install ".[{extra}]"'
        ) from None


def file_version(table_id: str, schema: TableSchema) -> str:
    """Return a version for all of a table's files, which changes with how they are read."""
    return hashlib.sha256(f"{table_id} {schema.identity}".encode()).hexdigest()[:16]
