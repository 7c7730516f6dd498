"""An in-memory loopback mock of the Hub HTTP endpoints that the real client uses to push and pull."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import yaml

OWNER = "owner"
TOKEN = "hf_mockToken"
REPO_PATTERN = r"([\w.-]+/[\w.-]+?)"


class HttpError(Exception):
    """An error response, whose arguments are the HTTP status, the Hub's error code and a message."""


@dataclass
class Repo:
    private: bool
    branches: dict = field(default_factory=dict)
    commits: dict = field(default_factory=dict)
    messages: list = field(default_factory=list)

    def commit(self, branch, files):
        sha = hashlib.sha1(repr((id(self), len(self.commits))).encode()).hexdigest()
        self.commits[sha], self.branches[branch] = files, sha
        return sha

    def get_sha(self, revision):
        if (sha := self.branches.get(revision or "main", revision)) not in self.commits:
            raise HttpError(404, "RevisionNotFound", "No such revision")
        return sha

    def get_files(self, revision="main"):
        return self.commits[self.get_sha(revision)]


class MockHub(ThreadingHTTPServer):
    """The mock server. `request_bodies` records the body of every request.

    `outage` is an HTTP status for commit requests, or "disconnect" to drop every connection.
    `failures` maps a suffix of the request path to an HTTP status. The empty suffix matches every request.
    With `is_mirror`, error responses lack the Hub's headers.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.blobs, self.request_bodies, self.outage = {}, {}, [], None
        self.failures, self.is_mirror = {}, False
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def publish(self, name, directory):
        """Commit the files under `directory` to `main` of a public repository, and return the commit hash."""
        paths = [path for path in directory.rglob("*") if path.is_file()]
        files = {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}
        return self.repos.setdefault(name, Repo(private=False)).commit("main", files)


class Handler(BaseHTTPRequestHandler):
    ROUTES = (
        ("POST", "/api/repos/create", "create_repo"),
        ("POST", "/api/validate-yaml", "validate_yaml"),
        ("POST", f"/api/models/{REPO_PATTERN}/branch/(.+)", "create_branch"),
        ("POST", f"/api/models/{REPO_PATTERN}/preupload/(.+)", "get_upload_modes"),
        ("POST", f"/api/models/{REPO_PATTERN}/commit/(.+)", "create_commit"),
        ("POST", rf"/{REPO_PATTERN}\.git/info/lfs/objects/batch", "create_lfs_batch"),
        ("PUT", r"/blobs/(\w+)", "put_blob"),
        ("GET", f"/api/models/{REPO_PATTERN}/tree/([^/]+)/?(.*)", "list_tree"),
        ("GET", f"/api/models/{REPO_PATTERN}(?:/revision/(.+))?", "get_model_info"),
        ("GET HEAD", f"/{REPO_PATTERN}/resolve/([^/]+)/(.+)", "resolve_file"),
    )

    def __init__(self, *args):
        self.body, self.response_headers = b"", {}
        super().__init__(*args)  # handles the request

    def handle_request(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.request_bodies.append(self.body)
        if self.server.outage == "disconnect":
            return
        self.response_headers, status = {}, 200
        try:
            content = self.dispatch_request()
        except HttpError as error:
            status, code, message = error.args
            self.response_headers |= {"X-Error-Code": code, "X-Error-Message": message}
            content = {
                "error": message,
                "errors": [{"message": message}],
                "url": self.response_headers.pop("url", None),
            }
            if self.server.is_mirror:
                self.response_headers = {}
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        headers = {"Content-Length": len(content), "Content-Type": "application/json", **self.response_headers}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = handle_request

    def log_message(self, *args):
        pass

    def dispatch_request(self):
        for suffix, status in self.server.failures.items():
            if urlsplit(self.path).path.endswith(suffix):
                raise HttpError(status, "Outage", "Request failed")
        for methods, pattern, name in self.ROUTES:
            if self.command in methods and (match := re.fullmatch(pattern, urlsplit(self.path).path)):
                if self.command == "POST" and name != "validate_yaml" and not self.is_authenticated:
                    raise HttpError(401, "Unauthorized", "Invalid token")
                return getattr(self, name)(*(part and unquote(part) for part in match.groups()))
        raise HttpError(404, "NoRoute", "No such route")

    @property
    def is_authenticated(self):
        return self.headers.get("Authorization") == f"Bearer {TOKEN}"

    def get_repo(self, name):
        repo = self.server.repos.get(name)
        if repo is None or (repo.private and not self.is_authenticated):
            raise HttpError(404, "RepoNotFound", "No such repository")
        return repo

    def create_repo(self):
        payload = json.loads(self.body)
        if payload["organization"] not in (None, OWNER):
            raise HttpError(403, "Forbidden", "No write access to this namespace")
        name = f"{OWNER}/{payload['name']}"
        url = f"{self.server.url}/{name}"
        if name in self.server.repos:
            self.response_headers["url"] = url
            raise HttpError(409, "Conflict", "Already exists")
        self.server.repos[name] = Repo(bool(payload.get("private")) or payload.get("visibility") == "private")
        self.server.repos[name].commit("main", {})
        return {"url": url}

    def validate_yaml(self):
        header = re.match(r"---\n(.*?)\n---\n", json.loads(self.body)["content"], re.DOTALL)
        data = yaml.safe_load(header[1]) if header else {}
        if not re.fullmatch(r"[a-z0-9.-]+", data.get("license", "unknown")):
            raise HttpError(400, "BadRequest", "license must be a known identifier")
        return {}

    def create_branch(self, name, branch):
        repo = self.get_repo(name)
        if branch in repo.branches:
            raise HttpError(409, "Conflict", "Already exists")
        repo.branches[branch] = repo.branches["main"]
        return {}

    def get_upload_modes(self, name, revision):
        self.get_repo(name).get_sha(revision)
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = ["lfs" if path.endswith((".safetensors", ".pt", ".pth", ".bin")) else "regular" for path in paths]
        return {
            "files": [
                {"path": path, "uploadMode": mode, "shouldIgnore": False}
                for path, mode in zip(paths, modes, strict=True)
            ]
        }

    def create_lfs_batch(self, name):
        return {
            "objects": [
                {**blob, "actions": {"upload": {"href": f"{self.server.url}/blobs/{blob['oid']}"}}}
                for blob in json.loads(self.body)["objects"]
            ]
        }

    def put_blob(self, oid):
        self.server.blobs[oid] = self.body
        return {}

    def create_commit(self, name, revision):
        if self.server.outage:
            raise HttpError(self.server.outage, "Outage", "Service unavailable")
        repo = self.get_repo(name)
        files = dict(repo.get_files(revision))
        for line in map(json.loads, self.body.splitlines()):
            kind, value = line["key"], line["value"]
            if kind == "header":
                repo.messages.append(value["summary"])
            elif kind == "deletedFile":
                del files[value["path"]]
            elif kind == "lfsFile":
                files[value["path"]] = self.server.blobs[value["oid"]]
            else:
                files[value["path"]] = base64.b64decode(value["content"])
        is_pull_request = "create_pr" in self.path
        sha, url = repo.commit("refs/pr/1" if is_pull_request else revision, files), f"{self.server.url}/{name}"
        return {"commitOid": sha, "commitUrl": f"{url}/commit/{sha}", "pullRequestUrl": f"{url}/discussions/1"}

    def list_tree(self, name, revision, directory):
        return [
            {"type": "file", "path": path, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
            for path, content in self.get_repo(name).get_files(revision).items()
            if path.startswith(directory)
        ]

    def get_model_info(self, name, revision):
        repo = self.get_repo(name)
        siblings = [{"rfilename": path} for path in repo.get_files(revision)]
        return {"id": name, "sha": repo.get_sha(revision), "private": repo.private, "siblings": siblings}

    def resolve_file(self, name, revision, path):
        repo = self.get_repo(name)
        self.response_headers["X-Repo-Commit"] = repo.get_sha(revision)
        if (content := repo.get_files(revision).get(path)) is None:
            raise HttpError(404, "EntryNotFound", "No such file")
        self.response_headers["ETag"] = f'"{hashlib.sha1(content).hexdigest()}"'
        return content
