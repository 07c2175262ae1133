"""What the server gives the web page. tests/browser runs the page itself."""

import re
from pathlib import Path

from serving import COMPLETIONS, wait_until
from sounds import SPEECH_MODEL

WEB = Path(__file__).resolve().parents[2] / "web"
FILES = sorted(path for path in WEB.rglob("*") if path.is_file() and not path.name.startswith("."))
TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def test_every_file_is_built_in_and_needs_no_key(serve, tmp_path):
    server = serve("--api-key", "secret", cwd=tmp_path)
    assert server.get("/").data == (WEB / "index.html").read_bytes()
    for path in FILES:
        answer = server.get(f"/{path.relative_to(WEB)}")
        assert (answer.status, answer.data) == (200, path.read_bytes())
        assert answer.headers.get_content_type() == TYPES[path.suffix]
        assert answer.headers["X-Content-Type-Options"] == "nosniff"
    assert server.get("/v1/models").error(401)
    assert server.get("/", {"Host": "elsewhere.example"}).error(403)


def test_the_policy_allows_only_the_server(tiny):
    policy = dict(rule.split(" ", 1) for rule in tiny.get("/").headers["Content-Security-Policy"].split("; "))
    assert policy.pop("require-trusted-types-for") == "'script'"
    assert policy["default-src"] == policy["frame-ancestors"] == policy["trusted-types"] == "'none'"
    assert policy["script-src"] == policy["connect-src"] == "'self'"
    assert set(" ".join(policy.values()).split()) == {"'none'", "'self'", "blob:"}


def test_the_files_refer_only_to_each_other():
    found = set()
    for path in FILES:
        assert not re.search(r"innerHTML|outerHTML|insertAdjacentHTML|document\.write", path.read_text())
        names = re.findall(r'(?:\bfrom |\bsrc=|\bhref=)"([^"#]+)"', path.read_text())
        found |= {(path.parent / name).resolve() for name in names}
    assert found == set(FILES) - {WEB / "index.html"}


def test_an_unchanged_file_is_not_sent_again(tiny):
    tag = tiny.send("HEAD", "/js/app.js").headers["ETag"]
    again = tiny.get("/js/app.js", {"If-None-Match": tag})
    assert (again.status, again.data, again.headers["Content-Length"]) == (304, b"", None)
    assert tiny.get("/js/api.js", {"If-None-Match": tag}).status == 200


def test_programs_still_get_an_error(tiny):
    answers = [tiny.get("/", {"Accept": "application/json, */*"}), tiny.post("/", prompt="Hi")]
    answers += [tiny.get(path) for path in ("/v1", "/v1/", "/js", "/js/../index.html")]
    assert {answer.error(404)["code"] for answer in answers} == {"unknown_url"}
    assert tiny.get("/", {"Accept": "text/html, application/json"}).status == 200


def test_models_say_what_they_take_and_give(serve, goldens):
    server = serve("--model", goldens.parent / "media_goldens" / "idefics3", "--model", SPEECH_MODEL)
    models = server.get("/v1/models").json["data"]
    assert [model["input_modalities"] for model in models] == [["text"], ["text", "image"], ["text"]]
    assert [model["output_modalities"] for model in models] == [["text"], ["text"], ["audio"]]


def test_the_engines_counters_move_during_a_request(serve):
    server = serve("--context-size", 1_000_000)
    with server.start(COMPLETIONS, prompt=[5, 6, 7], ignore_eos=True):
        wait_until(lambda: server.get("/metrics").json["server"]["engine"]["generated_tokens"] > 10)
        metrics = server.get("/metrics").json
        assert metrics["server"]["engine"]["prompt_tokens"] == 3
        assert metrics["summary"]["generated_tokens_total"] == 0
