import json
import math
import shutil

import pytest

from media_files import png, wav

SAMPLING = ("--max-tokens", 24, "--temp", 3, "--seed", 0, "--threads", 1)


@pytest.fixture
def model(goldens):
    return goldens.parent / "media_goldens" / "qwen3_5"


@pytest.fixture
def images(tmp_path):
    paths = [tmp_path / "a b.jpg", tmp_path / "c.png"]
    for seed, path in enumerate(paths):
        path.write_bytes(png(seed, 40 + 50 * seed, 70))
    return paths


def test_every_way_in_gives_the_same_reply(cli, model, images):
    first, second = images
    wanted = cli.reply(model, "--image", first, "--image", second, "--prompt", "What?", *SAMPLING)
    assert cli.reply(model, "--image", second, first, "--prompt", "What?", *SAMPLING) != wanted

    parts = [*({"type": "image", "path": str(path)} for path in images), {"type": "text", "text": "What?"}]
    lines = [
        {"prompt": "What?", "image": list(map(str, images))},
        {"messages": [{"role": "user", "content": parts}]},
    ]
    assert [line["text"] for line in cli.batch(model, lines, *SAMPLING)] == [wanted] * 2

    for spelling in (first, f"'{first}' ", str(first).replace(" ", "\\ ")):
        typed = f"/image {second}\nr\n/image {spelling}\n/image {second}\nWhat?\n"
        assert cli.output("chat", "--model", model, *SAMPLING, stdin=typed) == wanted + "\n"


@pytest.mark.parametrize("key", ["image_mean", "image_std"])
def test_a_colour_that_is_no_number_is_named(cli, model, images, tmp_path, key):
    copy = shutil.copytree(model, tmp_path / "model")
    path = copy / "preprocessor_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {key: [0.5, math.nan, 0.5]}))
    assert key in cli.error("generate", "--model", copy, "--image", images[0])


def test_bad_files_are_named_before_a_model_is_loaded(cli, images, tmp_path):
    (tmp_path / "sound.wav").write_bytes(wav(seconds=2))
    for flags, cause in [
        (("--image", tmp_path / "absent.png"), "absent.png"),
        (("--image", tmp_path / "sound.wav"), "sound.wav: the file is WAV audio"),
        (("--audio", tmp_path / "sound.wav", "--max-audio-seconds", 1.5), "longer than 1.5 seconds"),
        (("--image", images[1], "--max-image-pixels", 100), "c.png: the image is 90x70"),
        (("--image", *images, "--max-media-items", 1), "--max-media-items"),
        (("--image", images[0], "--ignore-chat-template"), "--ignore-chat-template"),
    ]:
        assert cause in cli.error("generate", "--model", tmp_path / "no-model", *flags)


def test_chat_refuses_or_reports_what_it_does_not_send(cli, model, goldens, images):
    typed = f"/image {images[0]}\n"
    assert "takes no images" in cli.error("chat", "--model", goldens / "llama", stdin=typed)
    assert "was not sent" in cli.run("chat", "--model", model, stdin=typed).stderr
