"""Where the server takes media from. /apply-template fetches them, and needs no model that can see."""

import base64
import os
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

import pytest

from media_files import data_url, image_part, in_base64, png, wav
from serving import user, wait_until

TEMPLATE = (
    "{% for m in messages %}{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for p in m.content %}{{ p.text or '<' + p.type + '>' }}{% endfor %}{% endif %}{% endfor %}"
)


@pytest.fixture
def start(serve):
    return lambda *flags, **options: serve("--chat-template", TEMPLATE, *flags, **options)


def prompt(server, *parts):
    return server.ok("/apply-template", messages=user(list(parts)))["prompt"]


def refusal(server, *parts):
    """The last part must be the one that is named."""
    error = server.post("/apply-template", messages=user(list(parts))).error(400)
    place = f"messages[0].content[{len(parts) - 1}]"
    assert error["param"].startswith(place) and error["message"].startswith(place)
    return error["message"]


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.visits.append(self.path)
        page, _, target = self.path[1:].partition("?")
        self.send_response({"to": 302, "loop": 307, "missing": 404}.get(page, 200))
        self.send_header("Location", unquote(target) or self.path)
        if page in ("huge", "cut"):
            self.send_header("Content-Length", 10**10 if page == "huge" else 9000)
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(b"<html>" if page == "page" else png())
            while page in ("endless", "slow", "huge") and not self.server.closing.wait(0.02):
                self.wfile.write(bytes(50000 if page == "endless" else 1))
        self.server.finished.append(self.path)

    def log_message(self, *arguments):
        pass


@contextmanager
def mock_site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as site:
        site.visits, site.finished, site.closing = [], [], threading.Event()
        site.host = f"127.0.0.1:{site.server_port}"
        site.url = f"http://{site.host}"
        threading.Thread(target=site.serve_forever, args=[0.02]).start()
        try:
            yield site
        finally:
            site.closing.set()
            site.shutdown()


@pytest.fixture
def site():
    with mock_site() as listed:
        yield listed


@pytest.fixture
def other():
    with mock_site() as unlisted:
        yield unlisted


def test_inline_data_in_every_spelling(start):
    server = start()
    parts = [
        image_part(data_url(png()), detail="high"),
        {"type": "text", "text": "A"},
        {"type": "input_audio", "input_audio": {"data": in_base64(wav()), "format": "mp3"}},
        {"type": "image_url", "image_url": "DATA:;base64," + base64.encodebytes(png()).decode()},
        {"type": "audio_url", "audio_url": {"url": "data:audio/wav;base64," + quote(in_base64(wav()))}},
        image_part("data:image/jpeg;base64," + base64.urlsafe_b64encode(png()).decode().rstrip("=")),
    ]
    assert prompt(server, *parts) == "<image>A<audio><image><audio><image>"
    assert "detail" not in server.log
    prompt(server, image_part(data_url(png()), detail="low"))
    assert "messages[0].content[0].image_url.detail is 'low'" in server.log


def test_only_inline_data_are_taken_by_default(start, site, tmp_path):
    server = start()
    (tmp_path / "a.png").write_bytes(png())
    assert "--media-hosts" in refusal(server, image_part(f"{site.url}/a"))
    for path in (tmp_path / "a.png", (tmp_path / "a.png").as_uri()):
        assert "--media-dir" in refusal(server, image_part(path))
    assert site.visits == []


def test_bad_parts_are_named(start):
    server = start("--max-media-items", 2, "--max-media-bytes", "10KB", "--max-image-pixels", 1500)
    good = image_part(data_url(png()))
    for part, cause in [
        (image_part("data:image/png;base64,ab$d"), "not base64, from character 3"),
        (image_part("data:image/png;base64,abcde"), "cut short"),
        (image_part("data:image/png,abc"), "data:TYPE;base64,DATA"),
        (image_part(data_url(b"GIF89a")), "a GIF image"),
        (image_part(data_url(png(0, 100, 100))), "--max-media-bytes"),
        (image_part(data_url(png(0, 40, 40))), "--max-image-pixels"),
        (image_part(data_url(png()), detail="sharp"), "auto, low, high or original"),
        (good | {"max_pixels": 100}, "max_pixels is not supported"),
        ({"type": "input_image", "file_id": "file-1"}, "stores no files"),
        ({"type": "image_url", "image_url": {}}, "url is required"),
        ({"type": "input_audio", "input_audio": {"data": in_base64(png())}}, "a PNG image, but audio"),
        ({"type": "video_url"}, "'video_url', which is not supported"),
    ]:
        assert cause in refusal(server, good, part)
    assert "--max-media-items" in refusal(server, good, good, good)


def test_paths_cannot_leave_the_folder(start, tmp_path):
    folder = tmp_path / "media"
    (folder / "sub").mkdir(parents=True)
    (tmp_path / "media2").mkdir()
    for path in (folder / "sub" / "a b.png", tmp_path / "secret.png", tmp_path / "media2" / "b.png"):
        path.write_bytes(png())
    (folder / "inward.png").symlink_to(folder / "sub" / "a b.png")
    (folder / "outward.png").symlink_to("../secret.png")
    (folder / "up").symlink_to(tmp_path)
    (folder / "circle").symlink_to("circle")
    (tmp_path / "alias").symlink_to(folder)
    os.mkfifo(folder / "pipe")
    server = start("--media-dir", tmp_path / "alias", "--max-body-size", "10KB")

    inside = [
        "sub/a b.png",
        "sub/../inward.png",
        tmp_path / "alias/inward.png",
        (folder / "sub/a b.png").as_uri(),
        f"file://localhost{folder}/sub/a%20b.png",
        f"file:{folder}/sub/a%20b.png",
    ]
    for path in inside:
        assert prompt(server, image_part(path)) == "<image>"
    outside = ["../secret.png", "../absent.png", "outward.png", "up/secret.png", "../media2/b.png"]
    outside += [tmp_path / "secret.png", f"{folder.as_uri()}/%2e%2e/secret.png"]
    others = ["absent.png", "sub", "", "pipe", "circle", "inward.png\0.txt"]
    messages = {refusal(server, image_part(path)) for path in outside + others}
    assert len(messages) == 1 and "within --media-dir" in messages.pop()
    assert "together (--max-body-size)" in refusal(server, *[image_part("inward.png")] * 3)


def test_each_redirect_is_checked(start, site, other):
    server = start(
        "--media-hosts", f"{site.host},*.example.test", env={"http_proxy": other.url, "no_proxy": ""}
    )
    for page in ("a", "to?/a", f"to?{site.url}/to?/a"):
        assert prompt(server, image_part(f"{site.url}/{page}")) == "<image>"
    for url, cause in [
        (f"{other.url}/a", f"the URL leads to {other.host}"),
        (f"http://{site.host}@{other.host}/a", f"the URL leads to {other.host}"),
        (f"{other.url}/a#@{site.host}", f"the URL leads to {other.host}"),
        (f"http://localhost:{site.server_port}/a", "does not list"),
        (f"{site.url}/to?{other.url}/a", f"a redirect leads to {other.host}"),
        (f"{site.url}/to?//{other.host}/a", f"a redirect leads to {other.host}"),
        (f"{site.url}/to?ftp://{site.host}/a", "not a valid http or https"),
        (f"ftp://{site.host}/a", "scheme"),
        (f"{site.url}/loop", "more than 5 times"),
        (f"{site.url}/missing", "status 404"),
        (f"{site.url}/cut", "failed"),
        (f"{site.url}/page", "an HTML document"),
    ]:
        assert cause in refusal(server, image_part(url))
    assert other.visits == []


def test_downloads_are_bounded(start, site):
    server = start("--media-hosts", "127.0.0.1", "--media-timeout", 2, "--max-media-bytes", "100KB")
    for page, flag in [
        ("huge", "--max-media-bytes"),
        ("endless", "--max-media-bytes"),
        ("slow", "--media-timeout"),
    ]:
        assert flag in refusal(server, image_part(f"{site.url}/{page}"))


def test_slow_downloads_hold_up_nobody_and_end_with_their_clients(start, site):
    server = start("--media-hosts", site.host, "--media-timeout", 1000)
    clients = []
    for count in range(1, 7):
        clients.append(server.start("/apply-template", messages=user([image_part(f"{site.url}/slow")])))
        wait_until(lambda: len(site.visits) == count)  # noqa: B023 - it is called at once
    assert server.text() and site.finished == []
    for client in clients:
        client.close()
    wait_until(lambda: len(site.finished) == len(clients))


def test_bad_flags(cli, tmp_path):
    assert "is not a folder" in cli.error("serve", "--media-dir", tmp_path / "absent")
    for host in ("*", "http://example.test", "example.test:port"):
        assert "expected a host" in cli.error("serve", "--media-hosts", host)
    assert "--media-hosts" in cli.error("serve", "--media-timeout", 5)
