"""A stand-in for the Hugging Face Hub on a local port, which serves folders and can fail as the real one does."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

COMMIT = "21b3198fb46627acea9770216a36651a407394b8"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}
        self.gated = set()
        self.sent = []
        """The names of the files that were downloaded."""
        self.failures = []
        """The statuses with which the next requests are refused."""
        self.cut = None
        """Files with this ending break off halfway, and are refused after that."""
        # `shutdown` waits for the next poll.
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()

    def files(self, repo):
        folder = self.repos[repo]
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", length=None, **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": length or len(body)}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        path, hub = unquote(urlparse(self.path).path), self.server
        if hub.failures:
            return self.reply(hub.failures.pop(0))
        match = re.fullmatch(r"(?:/api/models|/api/datasets|/datasets)?/([^/]+/[^/]+)(?:/(\w+)/[^/]+/?(.*))?", path)
        if not match or match[1] not in hub.repos:
            return self.reply(404, X_Error_Code="RepoNotFound")
        repo, action, name = match.groups()
        files = hub.files(repo)
        if action == "tree":
            rows = [
                {"type": "file", "path": k, "size": len(v), "oid": hashlib.sha1(v).hexdigest()}
                for k, v in files.items()
            ]
            return self.reply(200, json.dumps(rows).encode())
        if action != "resolve":
            facts = {"id": repo, "sha": COMMIT, "siblings": [{"rfilename": each} for each in files]}
            return self.reply(200, json.dumps(facts).encode())
        if repo in hub.gated:
            return self.reply(403, X_Error_Code="GatedRepo")
        if name not in files:
            return self.reply(404, X_Error_Code="EntryNotFound", X_Repo_Commit=COMMIT)
        return self.send_file(name, files[name])

    do_HEAD = do_GET

    def send_file(self, name, content):
        hub, headers = self.server, {"ETag": f'"{hashlib.sha1(content).hexdigest()}"', "X_Repo_Commit": COMMIT}
        if self.command == "GET" and hub.cut and name.endswith(hub.cut):
            if "Range" in self.headers or name in hub.sent:
                return self.reply(416)
            hub.sent.append(name)
            return self.reply(200, content[: len(content) // 2], len(content), **headers)
        if self.command == "GET":
            hub.sent.append(name)
        return self.reply(200, content, **headers)
