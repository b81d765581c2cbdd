"""An S3 server on loopback: moto's, or the SeaweedFS binary that KDE_PIPELINE_TEST_WEED names."""

import contextlib
import json
import os
import sys

import httpx
from processes import background, free_port, wait_for

KEY, SECRET = "testing", "not-a-real-secret-4711"


@contextlib.contextmanager
def s3_server(folder):
    port = free_port()
    arguments = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    if weed := os.environ.get("KDE_PIPELINE_TEST_WEED"):
        credentials = [{"accessKey": KEY, "secretKey": SECRET}]
        identity = {
            "name": "tests",
            "credentials": credentials,
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        ports = [
            f"-{part}.port{kind}={free_port()}"
            for part in ("master", "volume", "filer")
            for kind in ("", ".grpc")
        ]
        arguments = [
            *(weed, "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", *ports),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=400"),
            *("-s3", f"-s3.port={port}", f"-s3.port.grpc={free_port()}", "-s3.port.iceberg=0"),
            f"-s3.config={folder}/s3.json",
            *(f"-{part}.localSocket={folder}/{part}.sock" for part in ("filer", "s3")),
        ]
    with background(arguments, cwd=folder):

        def answers():
            with contextlib.suppress(httpx.TransportError):
                return httpx.get(f"http://127.0.0.1:{port}").status_code < 500

        wait_for(answers)
        yield f"http://127.0.0.1:{port}"


def environment(endpoint):
    """No lookup of credentials may leave this machine, or find the developer's own."""
    return {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
