"""A small HTTP service on an ONNX export. It needs the export's requirements.txt, and not Rungway.

python serve.py EXPORT_DIR [--port 8000]
curl localhost:8000/classify -d '{"texts": ["The app crashes when I log in"]}'
"""

import argparse
import json
import runpy
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

LARGEST_BODY = 1_000_000


class Handler(BaseHTTPRequestHandler):
    model: Any
    timeout = 30

    def do_GET(self) -> None:
        self.reply(HTTPStatus.OK, {"labels": self.model.labels})

    def do_POST(self) -> None:
        if self.path != "/classify":
            return self.reply(HTTPStatus.NOT_FOUND, {"error": "Post to /classify."})
        try:
            answers = list(map(self.answer, self.texts()))
        except ValueError as error:
            return self.reply(HTTPStatus.BAD_REQUEST, {"error": str(error)})
        return self.reply(HTTPStatus.OK, {"answers": answers})

    def answer(self, text: Any) -> Any:
        """One text that cannot be read spoils no other's answer."""
        try:
            answer = self.model.answer(text)
        except ValueError as error:
            return self.model.answer(None) | {"error": str(error)}
        if answer["prediction"] is None:
            return answer | {"error": "There is no text."}
        return answer

    def texts(self) -> list[Any]:
        size = int(self.headers.get("Content-Length", 0))
        if not 0 < size <= LARGEST_BODY:
            raise ValueError(f"Send a body of at most {LARGEST_BODY:,} bytes.")
        match json.loads(self.rfile.read(size)):
            case {"texts": list(texts)}:
                return texts
        raise ValueError('Send {"texts": ["...", "..."]}.')

    def reply(self, status: HTTPStatus, document: dict[str, Any]) -> None:
        body = json.dumps(document).encode() + b"\n"
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", type=Path)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    flags = parser.parse_args()
    # Requests are answered side by side, so each takes one core.
    Handler.model = runpy.run_path(str(flags.export / "predict.py"))["Model"](threads=1)
    with ThreadingHTTPServer((flags.host, flags.port), Handler) as server, suppress(KeyboardInterrupt):
        print(f"Listening on http://{flags.host}:{server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
