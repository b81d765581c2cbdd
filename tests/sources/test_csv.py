"""CSV as people save it, and files of other kinds."""

import contextlib
import gzip
import re
import sqlite3
import zipfile
from datetime import datetime, timedelta

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from checkout import ROOT

from pipeline import DataError
from pipeline.cli import main

PUBLIC = ROOT.parent / "shared/data"
CLEAN = "day,shop,amount\n2026-01-13,NA,1234.5\n2026-01-13,007,-2.25\n2026-02-01,NA,40\n"

SAVED = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs and capitals": CLEAN.replace(",", "\t").replace("amount", " AMOUNT "),
    "semicolons": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "thousands": CLEAN.replace("1234.5", '"1,234.50"').replace("-2.25", "\u22122.25"),
    "title": "Sales report\nExported today\n\n" + CLEAN,
    "padded title": "Sales report,,\n,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n2026-02", "\n\n,,\n2026-02") + "\n\n",
    "missing": CLEAN + "2026-02-01,NA,N/A\n",
    "day first": CLEAN.replace("2026-01-13", "13/01/2026").replace("2026-02-01", "01/02/2026"),
    "month first": CLEAN.replace("2026-01-13", "1/13/2026").replace("2026-02-01", "2/1/2026"),
    "words": CLEAN.replace("2026-01-13", "13 Jan 2026").replace("2026-02-01", '"Feb 1, 2026"'),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2).replace("2.25\n", "2.25\r"),
    "comments": "# columns: day,shop,amount\n" + '# a "note, and more\n' * 150 + CLEAN,
    "a title that names a column": "Amount\n\n" + CLEAN,
    "quoted, with spaces": re.sub(r"([^,\n]+)", r' "\1"', CLEAN),
    "compact dates": CLEAN.replace("2026-01-13", "20260113").replace("2026-02-01", "20260201"),
    "missing dates": CLEAN + "NA,x,1\nNULL,x,1\n0000-00-00,x,1\n",
    "packed": gzip.compress(CLEAN.encode()),
}
OPTIONS = {"columns": "amount", "bandwidth": 1, "statistics": True, "size": 4}


@pytest.mark.parametrize("form", SAVED)
def test_a_csv_file_as_it_was_saved(run, lake, form):
    folder = lake({"a[1].csv.gz" if form == "packed" else "a[1]'s.CSV": SAVED[form]})
    result = run(folder, group_by="shop", time={"column": "day", "bucket": "month"}, **OPTIONS)
    rows = [(r["shop"], r["period"].month, r["mean"]) for r in result.summary.to_pylist()]
    assert rows == [("007", 1, -2.25), ("NA", 1, 1234.5), ("NA", 2, 40)]


@pytest.mark.parametrize(
    ("content", "words", "remedy", "mean"),
    [
        ('amount,b\n"1,234",1\n', "decimals or thousands", {"csv": {"decimal": ","}}, 1.234),
        ("amount\n1\n2\n$3\n", r"row 3: 'amount' = '\$3' is not", {"on_invalid": "drop"}, 1.5),
        ("k,amount\na,1\nTotal,1\n", "row of totals", {"filter": ["k", "!=", "Total"]}, 1),
        ("k,amount\na,1\nSum,1\n,\nA note\n", "row of totals", {"filter": ["k", "==", "a"]}, 1),
        ("amount\n1,5\n2,5\n", "more cells than the header", {"csv": {"delimiter": ";"}}, 2),
        ("amount,é\n1,é\n".encode("latin-1"), "csv.encoding", {"csv": {"encoding": "latin-1"}}, 1),
        (
            "amount,n\n1,€\n".encode("cp1252"),
            "csv.encoding",
            {"csv": {"encoding": "Windows-1252"}},
            1,
        ),
        ('n,amount\n"b" c,3\n', r"row 1 opens a quote.*csv\.quote", {"csv": {"quote": ""}}, 3),
        ('n,amount\n"b \\"c\\"",3\n', r"csv\.escape", {"csv": {"escape": "\\"}}, 3),
        ("amount;b\n1.200;1\n", "decimals or thousands", {"csv": {"decimal": ","}}, 1200),
        ("amount,é\n1,é\n".encode("utf-16"), "csv.encoding", {"csv": {"encoding": "utf-16"}}, 1),
    ],
)
def test_what_is_unclear_is_named_with_its_remedy(run, lake, content, words, remedy, mean):
    folder = lake({"a.csv": content})
    with pytest.raises(DataError, match=words):
        run(folder, **OPTIONS)
    assert run(folder, **OPTIONS, **remedy).summary["mean"].to_pylist() == [mean]


MANY = 70_000  # Past the rows that show the dialect, and past one batch.


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("first", "last", "means"),
    [
        ("a,1", '"a",1\n"b,c","3"', {"a": 1, "b,c": 3}),
        ("a,1", '"b\nc",3', {"a": 1, "b\nc": 3}),
        ("a,1", 'b "c",3', {"a": 1, 'b "c"': 3}),
        ("a,", "b,3", {"b": 3}),
        ("a,1", "b,NA\n b , 3. \nb", {"a": 1, "b": 3}),
        ("a;1", "b;2,5", {"a": 1, "b": 2.5}),
        ("a;1.000", "b;2,5", {"a": 1000, "b": 2.5}),
        ("a;1,000", "b;2.5", {"a": 1000, "b": 2.5}),
        ("7;0,5", "007;1.002,5\nTotal;1\nTotal;3", {"7": 0.5, "007": 1002.5, "Total": 2}),
    ],
)
def test_what_only_the_end_of_a_long_csv_file_shows(run, lake, first, last, means, threads):
    folder = lake({"a.csv": f"k{first[1]}amount\n" + f"{first}\n" * MANY + f"{last}\n"})
    summary = run(folder, group_by="k", threads=threads, **OPTIONS).summary.to_pydict()
    assert dict(zip(summary["k"], summary["mean"], strict=True)) == pytest.approx(means)


def test_a_csv_file_too_large_to_hold_is_read_again(run, lake, monkeypatch):
    folder = lake({"a.csv": "k;amount\n" + "".join(f"{n % 3};{n},5\n" for n in range(MANY))})
    held = run(folder, group_by="k", **OPTIONS).summary
    monkeypatch.setattr("pipeline.engine.opening.CACHED_BYTES", 1000)
    assert run(folder, group_by="k", **OPTIONS).summary.equals(held)
    assert held["min"].to_pylist() == [0.5, 1.5, 2.5]


@pytest.mark.parametrize(
    "spelling",
    ["%d/%m/%Y %H:%M:%S", "%m/%d/%Y %I:%M %p", "%d.%m.%Y, %H:%M:%S.%f", "%b %d, %Y %I:%M:%S%p"],
)
def test_times_of_day_as_they_are_written(run, lake, spelling):
    moments = [datetime(2026, 3, 28, 0, 7) + timedelta(minutes=37 * k) for k in range(90)]

    def summary(form):
        rows = "".join(f"{own:{form}};{k}\n" for k, own in enumerate(moments))
        time = {"column": "t", "bucket": "hour", "timezone": "CET"}
        return run(lake({"a.csv": f"t;amount\n{rows}"}), time=time, **OPTIONS).summary

    assert summary(spelling).equals(summary("%Y-%m-%dT%H:%M:%S"))


def test_csv_keys_filters_and_kept_columns_get_their_types(run, lake):
    folder = lake(
        {
            "k=1/a.csv": "id,amount,n,code\n1,1,5,7\n2,2,10,7\n",
            "k=2/b.csv": "id,amount,n,code\n3,4,10,x\n",
        }
    )
    result = run(
        folder, group_by=["n", "code"], filter=["n", ">", 9], score={"keep": "id"}, **OPTIONS
    )
    assert result.summary.select(["n", "code"]).to_pylist() == [{"n": 10, "code": c} for c in "7x"]
    assert result.scores["id"].to_pylist() == [2, 3]


@pytest.mark.parametrize(
    ("content", "words"), [("", "empty"), ("amount\n", "no rows"), ("a,b\n1,2\n", "are: a, b")]
)
def test_csv_files_with_nothing_to_use(run, lake, content, words):
    with pytest.raises(DataError, match=words):
        run(lake({"a.csv": content}), **OPTIONS)


NOTES = ["a", "b c", "", "x,y", 'say "hi"', "two\nlines", "it's", "'q", '5" nail', "é;\t|", "#"]


@pytest.mark.parametrize("seed", range(60))
def test_every_record_is_used_or_counted_or_the_job_is_refused(run, lake, seed):
    """The file is written here cell by cell, and half the time it is then damaged."""
    rng = np.random.default_rng(seed)
    rows, sep = rng.choice([3, 300, 5000]), rng.choice(list(",;\t|"))
    amounts = rng.integers(1, 1000, rows).astype(str).astype(object)
    amounts[1:][rng.random(rows - 1) < 0.1] = rng.choice(["", "NA", "junk"])
    notes = rng.choice(rng.choice(NOTES, 3), rows).tolist()
    order = slice(None, None, rng.choice([1, -1]))

    def cell(text):
        quoted = text.startswith('"') or sep in text or "\n" in text or (seed % 5 == 0 and text)
        return '"' + text.replace('"', '""') + '"' if quoted else text

    records = [[cell(note), "k", amount] for note, amount in zip(notes, amounts, strict=True)]
    harm = rng.choice(["none", "none", "open quote", "extra cell", "short row", "cut", "flip"])
    row = rng.integers(1, rows)
    if harm == "open quote":
        records[row][0] = '"north of the pond'
    elif harm == "extra cell":
        records[row].insert(1, "more")
    lines = [sep.join(record[order]) for record in [["note", "key", "amount"], *records]]
    if harm == "short row":
        lines.insert(row + 1, "a remark")
    content = "".join(line + rng.choice(["\n", "\r\n"]) for line in lines).encode()
    codec = rng.choice(
        ["gzip", "zstd"] if harm == "cut" else ["gzip"] if harm == "flip" else ["", "zstd"]
    )
    if codec:
        content = bytearray(pa.compress(content, str(codec), asbytes=True))
        if harm == "flip":
            content[-6] ^= 1  # In the checksum.
        content = bytes(content[: len(content) // 2] if harm == "cut" else content)
    folder = lake({"a.csv" + {"": "", "gzip": ".gz", "zstd": ".zst"}[codec]: content})

    try:
        result = run(folder, on_invalid="drop", **OPTIONS)
    except DataError as error:
        assert harm in ("open quote", "extra cell", "cut", "flip"), error
        assert re.search(
            r"row [\d,]+ (opens a quote|has more cells)|cut short or damaged", str(error)
        )
        return
    counted, numbers = result.manifest["rows"], [int(a) for a in amounts if a.isdigit()]
    assert harm not in ("cut", "flip", "open quote")
    assert counted["used"] + sum(counted["dropped"].values()) == rows + (harm == "short row")
    if harm != "extra cell":  # Where the last cell is empty, nothing shows that there is one more.
        assert counted["used"] == len(numbers)
        assert result.summary["mean"][0].as_py() == pytest.approx(np.mean(numbers))


@pytest.mark.parametrize("sep", ",\t")
@pytest.mark.parametrize("last", [False, True])
def test_a_quote_that_is_never_closed_loses_no_rows(run, lake, sep, last):
    notes = ['"north of the pond' if k == 99 else "'tis" for k in range(5000)]
    rows = [("amount", "note"), *((str(k), note) for k, note in enumerate(notes))]
    folder = lake({"a.csv": "".join(sep.join(row[:: 1 if last else -1]) + "\n" for row in rows)})
    with pytest.raises(DataError, match=r"a\.csv, row 100 opens a quote.*input\.csv\.quote"):
        run(folder, **OPTIONS)
    assert run(folder, csv={"quote": ""}, **OPTIONS).manifest["rows"]["used"] == 5000


@pytest.mark.parametrize(
    ("content", "mean"),
    [
        ("amount;area\n1.200;54,5\n2.100;70\n", 1650),
        ('amount,area\n1.200,"54,5"\n2.100,70\n', 1650),
        ("amount;area\n1.200;54.5\n2.100;70\n", 1.65),
        ("amount,area\n1.200,54\n2.100,70\n", 1.65),
        ('amount,area\n"1,200",54.5\n"2,100",70\n', 1650),
    ],
)
def test_other_columns_settle_a_doubtful_decimal_mark(run, lake, content, mean):
    summary = run(lake({"a.csv": content}), **OPTIONS).summary
    assert summary["mean"].to_pylist() == pytest.approx([mean])


@pytest.mark.parametrize(
    ("files", "keys"),
    [
        ([["1.1", "1.10"]], ["1.1", "1.10"]),
        ([["1", "1.0"]], ["1", "1.0"]),
        ([["1e3", "1000"]], ["1000", "1e3"]),
        ([["0.5", "2"]], [0.5, 2]),
        ([["0.5", "2.0"]], [0.5, 2]),
        ([["0.10000000000000001", "0.1"]], ["0.1", "0.10000000000000001"]),
        ([["1.1", "2.0"], ["1.10"]], ["1.1", "1.10", "2.0"]),
    ],
)
def test_a_key_is_a_number_only_if_it_reads_back_as_written(run, lake, files, keys):
    texts = ("k,amount\n" + "".join(f"{key},1\n" for key in file) for file in files)
    folder = lake({f"{number}.csv": text for number, text in enumerate(texts)})
    assert run(folder, group_by="k", **OPTIONS).summary["k"].to_pylist() == keys
    if isinstance(keys[0], str):
        assert run(folder, filter=["k", "==", keys[1]], **OPTIONS).manifest["rows"]["used"] == 1


def test_files_of_other_kinds_are_told_what_they_are(run, lake):
    folder = lake({"a.geojson": '{\n"type": "FeatureCollection", "features": []}'})
    with contextlib.closing(sqlite3.connect(folder / "a.gpkg")) as database:
        database.execute("PRAGMA application_id = 1196444487")
    duckdb.connect(folder / "a.duckdb").close()
    with zipfile.ZipFile(folder / "sheet.csv", "w") as archive:
        archive.writestr("a", bytes(range(256)))
    kinds = {
        "a.geojson": "GeoJSON",
        "a.gpkg": "GeoPackage",
        "a.duckdb": "DuckDB",
        "sheet.csv": "zip",
    }
    for name, kind in kinds.items():
        with pytest.raises(DataError, match=f"{name} is .*{kind}"):
            run(folder / name, **OPTIONS)


@pytest.mark.skipif(not PUBLIC.exists(), reason="The public sample files are not here")
def test_every_public_file_is_read_as_pyarrow_reads_it_or_refused(tmp_path, capsys):
    import pyarrow.csv

    import pipeline

    files = sorted([*PUBLIC.rglob("*.parquet"), *PUBLIC.rglob("*.csv")])
    compared = 0
    for file in files:
        if main(["init", str(file)]):
            assert "no column of numbers" in capsys.readouterr().err
            continue
        (tmp_path / "job.yaml").write_text(capsys.readouterr().out)
        settings = [f"output.path={tmp_path}/out", "output.formats=parquet", "grid.size=4"]
        if main(["run", str(tmp_path / "job.yaml"), *(f"--set={each}" for each in settings)]):
            assert re.search(
                "Give one yourself|not a point|were dropped|infinite", capsys.readouterr().err
            )
            continue
        capsys.readouterr()
        result = pipeline.load(tmp_path / "out")
        name = (result.manifest["config"]["input"]["columns"] or [""])[0]
        table = (pyarrow.csv.read_csv if file.suffix == ".csv" else pq.read_table)(file)
        if name in table.column_names:
            values = table[name].cast(pa.float64(), safe=False).to_pandas().dropna()
            assert result.summary["mean"][0].as_py() == pytest.approx(values.mean())
            compared += 1
    assert compared > 15
