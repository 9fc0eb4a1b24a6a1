"""A password-protected package index for Python and npm, on loopback."""

import hashlib
import io
import json
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def wheel(name, code):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr(f"{name}.py", code)
        files.writestr(f"{name}-99.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 99\n")
        files.writestr(
            f"{name}-99.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        files.writestr(f"{name}-99.dist-info/RECORD", "")
    return archive.getvalue()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        self.server.seen.append((self.command, self.path, self.headers["Authorization"]))
        page = self.server.pages.get(self.path.replace("%2f", "/").replace("%2F", "/"))
        allowed = self.server.needs in (None, self.headers["Authorization"])
        body = (page or b"") if allowed else b""
        self.send_response(401 if not allowed else 404 if page is None else 200)
        self.send_header("Content-Type", "application/json" if body[:1] == b"{" else "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_PUT = answer

    def log_message(self, *_):
        pass


class PackageIndex(ThreadingHTTPServer):
    """An index that serves the packages which a test publishes, and records each request in `seen`."""

    def __init__(self, needs=None):
        """`needs` is the Authorization header that requests must have, if any."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.needs, self.seen, self.pages = needs, [], {"/simple/": b"the index"}
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def publish_wheel(self, name, code):
        file = f"{name}-99-py3-none-any.whl"
        self.pages[f"/files/{file}"] = wheel(name, code)
        self.pages[f"/simple/{name}/"] = f'<a href="{self.url}/files/{file}">{file}</a>'.encode()

    def publish_npm(self, name, code):
        manifest, archive = {"name": name, "version": "1.0.0"}, io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w:gz") as files:
            for path, text in (("package.json", json.dumps(manifest)), ("index.js", code)):
                entry = tarfile.TarInfo(f"package/{path}")
                entry.size = len(text)
                files.addfile(entry, io.BytesIO(text.encode()))
        path = f"/npm/{name}/-/{name.rpartition('/')[2]}-1.0.0.tgz"
        manifest["dist"] = {
            "tarball": self.url + path,
            "shasum": hashlib.sha1(archive.getvalue()).hexdigest(),
        }
        listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest}}
        self.pages |= {path: archive.getvalue(), f"/npm/{name}": json.dumps(listing).encode()}
