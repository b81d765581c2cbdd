"""Make Delta and Iceberg tables, with the deletes that their Python libraries cannot write."""

import base64
import json
import uuid
import zlib
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, QueryBuilder
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestWriterV2,
)
from pyroaring import BitMap64

Z85 = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
B85 = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"


def z85(content):
    return base64.b85encode(content, pad=True).translate(bytes.maketrans(B85, Z85)).decode()


def bitmap_of(rows):
    return (1681511377).to_bytes(4, "little") + BitMap64(map(int, rows)).serialize()


def framed(bitmap):
    return len(bitmap).to_bytes(4) + bitmap + zlib.crc32(bitmap).to_bytes(4)


def puffin(data_file, rows):
    blob = framed(bitmap_of(rows))
    entry = {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1}
    entry |= {"offset": 4, "length": len(blob), "properties": {"referenced-data-file": data_file}}
    footer = json.dumps({"blobs": [entry]}).encode()
    return (
        b"PFA1" + blob + b"PFA1" + footer + len(footer).to_bytes(4, "little") + bytes(4) + b"PFA1"
    )


def delta_rows(path, version=None):
    """The rows by the library's own scan."""
    table = DeltaTable(str(path), version)
    return pa.table(QueryBuilder().register("t", table).execute("select * from t").read_all())


def delta_actions(path, kind):
    logs = sorted(Path(path, "_delta_log").glob("*.json"))
    actions = (json.loads(line) for log in logs for line in log.read_text().splitlines())
    return [action[kind] for action in actions if kind in action]


def delta_commit(path, actions):
    number = len(list(Path(path, "_delta_log").glob("*.json")))
    Path(path, "_delta_log", f"{number:020d}.json").write_text("\n".join(map(json.dumps, actions)))


def delta_protocol(*features):
    versions = {"minReaderVersion": 3, "minWriterVersion": 7}
    return {"protocol": versions | {"readerFeatures": features, "writerFeatures": features}}


def delta_delete(path, rows_of, inline=False):
    """Commit a deletion vector for each file, of the positions that `rows_of(its rows)` gives."""
    actions = [delta_protocol("deletionVectors", "timestampNtz")]
    for add in {add["path"]: add for add in delta_actions(path, "add")}.values():
        rows = list(rows_of(json.loads(add["stats"])["numRecords"]))
        bitmap = bitmap_of(rows)
        vector = {"storageType": "i", "pathOrInlineDv": z85(bitmap)} if inline else {}
        if not inline:
            name = uuid.uuid4()
            Path(path, f"deletion_vector_{name}.bin").write_bytes(b"\1" + framed(bitmap))
            vector = {"storageType": "u", "pathOrInlineDv": z85(name.bytes), "offset": 1}
        vector |= {"sizeInBytes": len(bitmap), "cardinality": len(rows)}
        gone = {key: add[key] for key in ("path", "deletionVector") if add.get(key)}
        actions += [
            {"remove": gone | {"dataChange": True}},
            {"add": add | {"deletionVector": vector}},
        ]
    delta_commit(path, actions)


def iceberg_catalog(folder, warehouse=None, **properties):
    warehouse = warehouse or f"file://{folder}/warehouse"
    catalog = SqlCatalog(
        "prod", uri=f"sqlite:///{folder}/catalog.db", warehouse=warehouse, **properties
    )
    catalog.create_namespace_if_not_exists("sales")
    return catalog


def iceberg_delete(table, rows_of, content=DataFileContent.POSITION_DELETES, vectors=False):
    """Commit a file of position deletes, or else a deletion vector, for each data file."""
    files = [task.file for task in table.scan().plan_files()]
    with (
        mock.patch.object(ManifestWriterV2, "content", lambda _: ManifestContent.DELETES),
        table.transaction() as transaction,
        transaction.update_snapshot().fast_append() as update,
    ):
        for file in files:
            rows = pa.array(sorted(rows_of(file.record_count)), pa.int64())
            path = f"{table.location()}/data/deletes-{uuid.uuid4()}.parquet"
            with table.io.new_output(path).create() as sink:
                paths = pa.repeat(file.file_path, len(rows))
                if vectors:
                    sink.write(puffin(file.file_path, rows.to_pylist()))
                else:
                    pq.write_table(pa.table({"file_path": paths, "pos": rows}), sink)
            bounds = {2147483546: file.file_path.encode()}  # The id of the column `file_path`.
            deletes = DataFile.from_args(
                content=content,
                file_path=path,
                file_format=FileFormat.PUFFIN if vectors else FileFormat.PARQUET,
                partition=file.partition,
                record_count=len(rows),
                file_size_in_bytes=len(table.io.new_input(path)),
                lower_bounds=bounds,
                upper_bounds=bounds,
            )
            deletes.spec_id = file.spec_id
            update.append_data_file(deletes)
