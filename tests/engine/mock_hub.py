"""A loopback server that answers as the Hugging Face hub does, from folders."""

import contextlib
import hashlib
import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

COMMIT = "c0ffee" + "0" * 34


class MockHub(ThreadingHTTPServer):
    def __init__(self, models):
        """`models` maps an id to its folder, or to the status and the error code with which it is refused."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.models, self.requests, self.refused_once = models, [], set()
        self.url = f"http://127.0.0.1:{self.server_port}"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        owner, name, *rest = urlsplit(self.path).path.removeprefix("/api/models").strip("/").split("/")
        folder = self.server.models.get(f"{owner}/{name}", (404, "RepoNotFound"))
        if isinstance(folder, tuple):
            self._answer(b"{}", *folder)
        elif rest[1:] and rest[1] not in ("main", "v1", COMMIT):
            self._answer(b"{}", 404, "RevisionNotFound")
        elif rest[:1] == ["tree"]:
            self._answer(json.dumps([_describe(folder, name) for name in files_in(folder)]).encode())
        elif rest[:1] != ["resolve"]:
            self._answer(json.dumps({"id": f"{owner}/{name}", "sha": COMMIT}).encode())
        elif rest[-1] in self.server.refused_once:
            self.server.refused_once.remove(rest[-1])
            self._answer(b"{}", 403)
        else:
            self._answer(folder.joinpath(*rest[2:]).read_bytes(), is_slow=rest[-1].endswith(".safetensors"))

    do_HEAD = do_GET

    def _answer(self, body, status=200, error_code="", is_slow=False):
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("X-Error-Code", error_code)
        self.end_headers()
        if self.command == "GET":
            time.sleep(0.15 * is_slow)  # A progress bar shows nothing of a download shorter than its interval.
            with contextlib.suppress(ConnectionError):  # a client that wants only a GGUF file's header hangs up
                self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def files_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _describe(folder, name):
    content = (folder / name).read_bytes()
    return {"type": "file", "path": name, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
