"""Find an Iceberg table's metadata, in its folder or through a catalog."""

import io
import re
from collections.abc import Mapping
from typing import Any

from pyiceberg.catalog import load_catalog
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.io import FileIO, InputFile
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import StaticTable

from pipeline.errors import DataError
from pipeline.sources.tables.logs import in_our_terms
from pipeline.storage import Place, place_at

_METADATA = re.compile(r"v?(\d+)(-.*)?(\.gz)?\.metadata\.json")
_S3_OPTIONS = {
    "s3.endpoint": "endpoint_url",
    "s3.access-key-id": "key",
    "s3.secret-access-key": "secret",
    "s3.session-token": "token",
    "s3.profile-name": "profile",
}


class _Input(InputFile):
    def __init__(self, location: str, options: Mapping[str, Any]) -> None:
        super().__init__(location)
        self.place = place_at(in_our_terms(location), options)

    def __len__(self) -> int:
        return len(self.place.read())

    def exists(self) -> bool:
        return self.place.exists()

    def open(self, seekable: bool = True) -> Any:
        with self.place.failing_as(DataError, "read"):
            return io.BytesIO(self.place.read())


class _Storage(FileIO):
    """The library reads through this, with the job's own options, timeouts and retries."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__()
        self.options = options

    def new_input(self, location: str) -> InputFile:
        return _Input(location, self.options)

    def new_output(self, location: str) -> Any:
        raise PermissionError("A job never writes to its input.")

    def delete(self, location: Any) -> None:
        raise PermissionError("A job never writes to its input.")


def table_at(place: Place) -> Any:
    """Load a table from a metadata file, or from the newest one in its folder."""
    location = place.url if place.url.endswith(".metadata.json") else _newest(place / "metadata")
    storage = _Storage(place.options)
    metadata = FromInputFile.table_metadata(storage.new_input(location))
    return StaticTable(("table",), metadata, location, storage, NoopCatalog("none"))


def _newest(folder: Place) -> str:
    numbers = {name: int(hit[1]) for name in folder.names() if (hit := _METADATA.fullmatch(name))}
    last = max(numbers.values(), default=None)
    newest = [name for name, number in numbers.items() if number == last]
    if len(newest) != 1:
        raise DataError(
            f"{folder} does not show which of its metadata files is the current one. Name that "
            "file in input.path, or give the table's catalog under input.table."
        )
    return (folder / newest[0]).url


def table_in(catalog: str, name: str, options: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Load a table from a catalog. Also return the options for its files."""
    table = load_catalog(catalog).load_table(name)
    properties = table.io.properties
    given = {
        ours: properties[theirs] for theirs, ours in _S3_OPTIONS.items() if theirs in properties
    }
    if region := properties.get("s3.region"):
        given["client_kwargs"] = {"region_name": region}
    options = (given if table.location().startswith("s3") else {}) | dict(options)
    table.io = _Storage(options)
    return table, options
