"""Servers on loopback that go wrong on request."""

import contextlib
import http.client
import http.server
import threading
from urllib.parse import urlsplit


@contextlib.contextmanager
def serving(answer):
    """Yield the address of a server that replies with `answer(request)`: status, headers, body."""

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def reply(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, body = answer(self)
            self.send_response_only(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)
            # A body that is shorter than it was said to be ends with the connection.
            self.close_connection = int(headers.get("Content-Length", 0)) > len(body)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = reply

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def passed_on(request, endpoint):
    """Return what the server at the endpoint answers to the same request."""
    headers = {name: value for name, value in request.headers.items() if name != "Expect"}
    with contextlib.closing(http.client.HTTPConnection(urlsplit(endpoint).netloc)) as connection:
        connection.request(request.command, request.path, request.body, headers)
        response = connection.getresponse()
        kept = {k: v for k, v in response.getheaders() if k.lower() != "transfer-encoding"}
        return response.status, kept, response.read()


def file_answer(request, content, ranges=True, etag=None):
    """Return a web server's answer for a file."""
    headers = {"ETag": f'"{etag}"'} if etag else {}
    if ranges and (asked := request.headers.get("Range")):
        first, last = map(int, asked.removeprefix("bytes=").split("-"))
        return 206, headers, content[first : last + 1]
    return 200, headers, content
