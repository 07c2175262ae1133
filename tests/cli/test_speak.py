import json
import subprocess

import pytest

from sounds import FRAME_SAMPLES, SPEECH_MODEL, tone, wav_samples, write_voices

SPEAK = ("speak", "--model", SPEECH_MODEL, "--threads", 1)
SHORT = ("--text", "Hello there.", "--seed", 1, "--max-new-tokens", 6)


@pytest.fixture
def pcm(cli):
    def speak(*flags, model=SPEECH_MODEL):
        command = cli.command("speak", "--model", model, "--threads", 1, *SHORT, *flags)
        return subprocess.run(command, capture_output=True, check=True).stdout

    return speak


def test_a_file_has_what_a_pipe_gets(cli, pcm, tmp_path):
    result = cli.run(*SPEAK, *SHORT, "-o", tmp_path / "out.wav")
    assert (result.returncode, result.stdout) == (0, "")
    assert result.stderr.startswith("Part 1 of 1: 0.3 s of speech, 6 frames at ")
    assert wav_samples((tmp_path / "out.wav").read_bytes()) == pcm() != pcm("--seed", 2)
    assert len(pcm()) == 2 * 6 * FRAME_SAMPLES == 2 * len(pcm("--sample-rate", 22050))
    assert [path.name for path in tmp_path.iterdir()] == ["out.wav"]


@pytest.mark.parametrize(("name", "magic"), [("a.FLAC", b"fLaC"), ("a.opus", b"OggS"), ("a.mp3", b"\xff")])
def test_the_extension_chooses_the_format(cli, tmp_path, name, magic):
    cli.output(*SPEAK, *SHORT, "-o", tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(magic)


def test_a_text_file_speaks_alike_however_it_was_saved(cli, tmp_path):
    def sound(*flags):
        cli.output(*SPEAK, *SHORT[2:], *flags, "-o", tmp_path / "out.pcm")
        return (tmp_path / "out.pcm").read_bytes()

    typed = sound("--text", "Hello.\nGood day.")
    for saved in ("Hello.\r\nGood day.\r\n\r\n".encode("utf-8-sig"), b"Hello.\rGood day. "):
        (tmp_path / "text.txt").write_bytes(saved)
        assert sound("--text-file", tmp_path / "text.txt") == typed


def test_a_named_voice_is_a_clip_and_its_transcript(pcm, tmp_path):
    write_voices(tmp_path, ann=0.1, bob=0.3)
    ann = ("--ref-audio", tmp_path / "ann.wav", "--ref-text", "I am ann.")
    bob = ("--ref-audio", tmp_path / "bob.wav", "--ref-text", "<|speaker:1|> I am bob.")
    assert pcm("--voices-dir", tmp_path, "--voice", "ann") == pcm(*ann) != pcm()
    assert pcm("--voices-dir", tmp_path, "--voice", "ann", "--voice", "bob") == pcm(*ann, *bob)


def test_a_converted_model_speaks_as_one_quantised_while_loading(cli, pcm, tmp_path):
    flags = ("-q", "--q-group-size", 32)
    converted = cli.convert(SPEECH_MODEL, tmp_path / "small", *flags)
    assert pcm(model=converted) == pcm(*flags)
    widths = json.loads((converted / "config.json").read_text())["quantization"]
    narrow = {name for name, own in widths.items() if isinstance(own, dict) and own["bits"] == 4}
    assert widths["bits"] == 8
    assert narrow == {
        f"model.layers.{layer}.mlp.switch_mlp.{part}_proj"
        for layer in (1, 2, 3)
        for part in ("gate", "up", "down")
    }


def test_mistakes_are_named_and_write_nothing(cli, goldens, tmp_path):
    (tmp_path / "long.wav").write_bytes(tone(61))
    out = ("-o", tmp_path / "out.wav")
    for flags, words in [
        (("--text", " "), "the text is blank"),
        (("--text", "a<|im_end|>"), "forbidden tag <|im_end|>"),
        ((), "give the text"),
        ((*SHORT, "--ref-audio", tmp_path / "long.wav"), "needs its transcript"),
        ((*SHORT, "--ref-audio", tmp_path / "long.wav", "--ref-text", "Ah"), "too long, at 61.0 s"),
        ((*SHORT, "--voices-dir", tmp_path, "--voice", "long"), "has no transcript"),
        ((*SHORT, "--voices-dir", tmp_path, "--voice", "ann"), "which has long"),
        ((*SHORT, "-o", tmp_path / "out.txt"), "give --format"),
        ((*SHORT, "-o", tmp_path / "absent" / "out.wav"), "absent"),
        ((*SHORT, "--model", goldens / "llama"), "cannot speak"),
    ]:
        assert words in cli.error(*SPEAK, *out, *flags)
    assert [path.name for path in tmp_path.iterdir()] == ["long.wav"]
    assert "cannot write text" in cli.error("generate", "--model", SPEECH_MODEL, "--prompt", "Hi")


def test_bench_counts_frames_and_verifies_every_head(cli):
    flags = ("-g", 8, "-b", 2, "-n", 1, "--threads", 1, "--json", "--verify", "-q", "--q-group-size", 32)
    result = json.loads(cli.output("bench", "--model", SPEECH_MODEL, *flags))
    assert result["prompt_tokens"] == 100
    assert result["frames_per_s"] > 0 and result["first_audio_ms"] > 0
    assert 0 < result["verify_error"] <= result["verify_bound"]
