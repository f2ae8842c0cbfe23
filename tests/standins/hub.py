"""The two calls of the Hugging Face Hub that datasets need, on loopback."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


def commit_of(repo, revision):
    return hashlib.sha1(f"{repo}@{revision}".encode()).hexdigest()


@contextmanager
def serving_datasets(repositories):
    """`repositories` maps (name, revision) to its files. Yields the address to use as HF_ENDPOINT."""
    by_commit = {commit_of(*key): files for key, files in repositories.items()}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = unquote(urlsplit(self.path).path)
            if match := re.fullmatch(r"/api/datasets/([^/]+/[^/]+)(?:/revision/(.+))?", path):
                commit = commit_of(match[1], match[2] or "main")
                if commit in by_commit:
                    siblings = [{"rfilename": name} for name in by_commit[commit]]
                    return self.reply(200, json.dumps({"id": match[1], "sha": commit, "siblings": siblings}).encode())
            elif match := re.fullmatch(r"/datasets/[^/]+/[^/]+/resolve/(\w+)/(.+)", path):
                body = by_commit[match[1]][match[2]]
                return self.reply(200, body, {"X-Repo-Commit": match[1], "ETag": hashlib.sha1(body).hexdigest()})
            return self.reply(404, b"{}", {"X-Error-Code": "RepoNotFound"})

        do_HEAD = do_GET

        def reply(self, status, body, headers=None):
            self.send_response(status)
            for name, value in {**(headers or {}), "Content-Length": len(body)}.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
