"""Stores that fail now and then, answer oddly, or know less than Amazon's S3."""

import io
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from misbehaving import file_answer, passed_on, serving

import pipeline
from pipeline.cli import main
from pipeline.errors import TransientError
from pipeline.storage import faults

QUOTED = b"k,x\n" + b"a,1\n" * 300_000 + b'"a",3\n'


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(faults, "FIRST_WAIT_SECONDS", 0)


def parquet_of(x):
    pq.write_table(pa.table({"x": x}), sink := io.BytesIO(), compression="none")
    return sink.getvalue()


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("name", ["a.parquet", "a.csv", "a.csv.gz"])
@pytest.mark.parametrize("rows", [10, 200_000])
def test_files_over_http(run, rng, name, ranges, rows):
    x = rng.normal(size=rows)
    content = parquet_of(x) if "parquet" in name else "\n".join(["x", *map(str, x)]).encode()
    content = pa.compress(content, "gzip", asbytes=True) if "gz" in name else content
    with serving(lambda request: file_answer(request, content, ranges, "v1")) as address:
        result = run(f"{address}/{name}", columns="x")
        assert result.summary["mean"][0].as_py() == pytest.approx(x.mean())
        assert run(f"{address}/{name}", columns="x", force=False).reused


@pytest.mark.parametrize("incremental", [False, True])
def test_a_file_with_no_version_is_never_taken_to_be_unchanged(run, incremental):
    with serving(lambda request: file_answer(request, parquet_of(x))) as address:
        for x in ([1.0, 2.0], [3.0, 4.0]):
            result = run(f"{address}/a.parquet", columns="x", incremental=incremental, force=False)
            assert not result.reused and result.summary["mean"].to_pylist() == [np.mean(x)]
        assert main(["verify", str(result.path)]) == 0


@pytest.mark.parametrize("fault", [429, 500, 503, "cut"])
@pytest.mark.parametrize("first", [0, 2, 3])
def test_faults_while_a_csv_file_is_read_change_nothing(run, fault, first):
    requests = []

    def answer(request):
        requests.append(request.command)
        status, headers, body = file_answer(request, QUOTED, etag="v1")
        if not first < len(requests) <= first + 2:
            return status, headers, body
        if fault == "cut":
            return status, headers | {"Content-Length": len(body)}, body[:1000]
        return fault, {}, b""

    with serving(answer) as address:
        summary = run(f"{address}/a.csv", columns="x", group_by="k", bandwidth=1).summary
    assert summary.select(["k", "rows"]).to_pylist() == [{"k": "a", "rows": 300_001}]


@pytest.mark.parametrize(
    ("status", "error", "words"),
    [
        (429, TransientError, "answered 429"),
        (503, TransientError, "answered 503"),
        (403, pipeline.DataError, "answered 403"),
        (404, pipeline.DataError, "No Parquet or CSV file"),
    ],
)
def test_a_web_server_that_keeps_refusing(run, status, error, words):
    with serving(lambda _: (status, {}, b"")) as address, pytest.raises(error, match=words):
        run(f"{address}/a.csv", columns="x")


def test_a_signed_redirect_is_kept_out_of_messages(run):
    def answer(request):
        if "token" not in request.path:
            return 302, {"Location": "/signed.csv?token=SECRET"}, b""
        return file_answer(request, QUOTED) if request.command == "HEAD" else (403, {}, b"")

    with serving(answer) as address, pytest.raises(pipeline.DataError, match="403") as raised:
        run(f"{address}/a.csv", columns="x")
    assert "SECRET" not in str(raised.value)


@pytest.mark.parametrize(
    ("status", "command"), [(500, "GET"), (500, "PUT"), (503, "HEAD"), (429, "GET")]
)
def test_each_call_to_s3_is_tried_ten_times(
    configure, bucket, s3_endpoint, monkeypatch, status, command
):
    (bucket / "in/a.parquet").write(parquet_of([1.0, 2.0]))
    config = configure(str(bucket / "in/a.parquet"), columns="x")
    config["output"]["path"] = str(bucket / "out")
    tries = Counter()

    def answer(request):
        if request.command == command and request.path.endswith(("a.parquet", "summary.parquet")):
            tries[request.path] += 1
            if tries[request.path] <= failures:
                return status, {}, b""
        return passed_on(request, s3_endpoint)

    with serving(answer) as address:
        monkeypatch.setenv("AWS_ENDPOINT_URL", address)
        failures = 10
        with pytest.raises(TransientError):
            pipeline.run(config)
        assert list(tries.values()) == [10]
        failures = 9
        tries.clear()
        assert pipeline.run(config).manifest["rows"]["used"] == 2


@pytest.mark.parametrize("refused", ['"', ""], ids=["quoted", "any"])
@pytest.mark.parametrize("status", [412, 501])
def test_an_s3_server_that_refuses_if_match(
    configure, bucket, s3_endpoint, monkeypatch, refused, status
):
    config = configure({"x": [1, 2]})
    config["output"]["path"] = str(bucket / "out")

    def answer(request):
        condition = request.headers.get("If-Match")
        if request.command == "PUT" and condition and refused in condition:
            return status, {}, b"<Error><Code>PreconditionFailed</Code></Error>"
        return passed_on(request, s3_endpoint)

    with serving(answer) as address:
        monkeypatch.setenv("AWS_ENDPOINT_URL", address)
        for _ in range(2):
            assert pipeline.run(config, force=True).path == pipeline.load(str(bucket / "out")).path
