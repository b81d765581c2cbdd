"""A small S3 server on loopback, which delays every request and counts what it serves.

Its buckets are the folders under a root. It checks no signature.
"""

import asyncio
import contextlib
import json
import multiprocessing
import os
import shutil
import socket
import urllib.request
from collections import Counter
from pathlib import Path
from urllib.parse import unquote

from aiohttp import web

DELAY_SECONDS = 0.03
MODIFIED = "<LastModified>2027-01-01T00:00:00.000Z</LastModified>"


def _etag(path):
    status = path.stat()
    return f'"{status.st_mtime_ns:x}-{status.st_size:x}"'  # As aiohttp makes them.


def _listing(bucket, prefix, delimiter):
    paths = (bucket / prefix.rpartition("/")[0]).rglob("*")
    keys = sorted(str(path.relative_to(bucket)) for path in paths if path.is_file())
    entries = {}
    for key in (key for key in keys if key.startswith(prefix)):
        if delimiter and delimiter in key[len(prefix) :]:
            folder = key[: key.index(delimiter, len(prefix)) + 1]
            entries[folder] = f"<CommonPrefixes><Prefix>{folder}</Prefix></CommonPrefixes>"
        else:
            path = bucket / key
            details = f"<Size>{path.stat().st_size}</Size><ETag>{_etag(path)}</ETag>{MODIFIED}"
            entries[key] = f"<Contents><Key>{key}</Key>{details}</Contents>"
    body = f"<KeyCount>{len(entries)}</KeyCount>{''.join(entries.values())}"
    return web.Response(text=f"<ListBucketResult>{body}</ListBucketResult>")


def _serve(root, listener):
    served = Counter()

    async def answer(request):
        if request.path == "/served":
            response = web.json_response(served)
            served.clear()
            return response
        await asyncio.sleep(DELAY_SECONDS)
        served["requests"] += 1
        path, query = root / request.path.lstrip("/"), request.query
        if request.method == "PUT":
            path.parent.mkdir(parents=True, exist_ok=True)
            if source := request.headers.get("x-amz-copy-source"):
                shutil.copyfile(root / unquote(source), path)
                return web.Response(text=f"<CopyObjectResult>{MODIFIED}</CopyObjectResult>")
            path.write_bytes(await request.read())
            return web.Response(headers={"ETag": _etag(path)})
        if request.method == "DELETE":
            path.unlink(missing_ok=True)
            return web.Response(status=204)
        if "list-type" in query:
            return _listing(path, query.get("prefix", ""), query.get("delimiter"))
        if not path.is_file():
            return web.Response(status=200 if path.parent == root else 404)
        if request.method == "GET":
            served["bytes"] += len(range(path.stat().st_size)[request.http_range])
        return web.FileResponse(path)

    application = web.Application(client_max_size=1 << 30)
    application.router.add_route("*", "/{path:.*}", answer)
    web.run_app(application, sock=listener, print=None)


@contextlib.contextmanager
def slow_store(root: Path):
    """Point the AWS variables at a server. Yield a function that reads and resets its counts."""
    with socket.create_server(("127.0.0.1", 0), backlog=512) as listener:
        endpoint = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = multiprocessing.get_context("spawn").Process(target=_serve, args=(root, listener))
        server.start()
    os.environ.update(
        AWS_ENDPOINT_URL=endpoint,
        AWS_ACCESS_KEY_ID="benchmark",
        AWS_SECRET_ACCESS_KEY="benchmark",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_REQUEST_CHECKSUM_CALCULATION="when_required",
    )
    try:
        yield lambda: Counter(json.load(urllib.request.urlopen(f"{endpoint}/served")))
    finally:
        server.kill()
