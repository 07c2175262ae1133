import base64
import http.client
import json
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest

from serving import CHAT, Server, user, wait_until
from sounds import FRAME_SAMPLES, RATE, SPEECH_MODEL, tone, wav_samples, write_voices

SPEECH = "/v1/audio/speech"
TEXT = "Hello there."
FRAMES = 6
WAV_HEADER = 44
LONG_TEXT = "The weaver threads the loom again. " * 400


def in_base64(data):
    return base64.b64encode(data).decode()


@pytest.fixture(scope="module")
def voices(tmp_path_factory):
    return write_voices(tmp_path_factory.mktemp("voices"), ann=0.1, bob=0.3, nova=0.5)


@pytest.fixture(scope="module")
def server(treadle, voices):
    flags = ("--threads", 1, "--voices-dir", voices, "--media-dir", voices)
    with Server(treadle, "--model", SPEECH_MODEL, *flags) as server:
        yield server


def say(server, text=TEXT, voice="alloy", response_format="wav", **fields):
    extra = {"seed": 1, "max_new_tokens": FRAMES} | fields
    return server.client().audio.speech.create(
        model="tts-1", input=text, voice=voice, response_format=response_format, speed=1.0, extra_body=extra
    )


def sound(server, **fields):
    return say(server, **fields).content[WAV_HEADER:]


def events(server, **fields):
    body = {"input": TEXT, "seed": 1, "max_new_tokens": FRAMES, "response_format": "wav"} | fields
    answer = server.post(SPEECH, stream_format="sse", **body)
    assert (answer.status, answer.headers["Content-Type"]) == (200, "text/event-stream")
    return [json.loads(frame[6:]) for frame in answer.data.split(b"\n\n") if frame.startswith(b"data: ")]


def test_a_stream_a_whole_file_and_the_command_give_the_same_sound(server, cli):
    streamed, whole = say(server), say(server, stream=False)
    assert streamed.response.headers["Transfer-Encoding"] == "chunked"
    assert whole.response.headers["X-Finish-Reason"] == "length"
    assert whole.response.headers["Content-Type"] == "audio/wav"
    command = cli.command("speak", "--model", SPEECH_MODEL, "--text", TEXT, "--seed", 1, "-m", FRAMES)
    spoken = subprocess.run(command, capture_output=True, check=True).stdout
    assert len(spoken) == 2 * FRAMES * FRAME_SAMPLES
    assert streamed.content[WAV_HEADER:] == wav_samples(whole.content) == spoken


@pytest.mark.parametrize("field", [{"seed": 2}, {"temperature": 5}, {"top_k": 1}, {"top_p": 0.01}])
def test_sampling_fields_count(server, field):
    assert sound(server, **field) == sound(server, **field) != sound(server)


def test_pcm_is_at_24_khz_unless_a_rate_is_given(server):
    full = np.frombuffer(sound(server), "<i2").astype(float)
    low = np.frombuffer(say(server, response_format="pcm").content, "<i2")
    assert len(low) == pytest.approx(len(full) * 24000 / RATE, abs=1)
    bins = len(low) // 4  # The band that both rates hold, well clear of the filter's edge.
    spectra = [abs(np.fft.rfft(samples)[1:bins]) for samples in (full, low)]
    assert np.corrcoef(*spectra)[0, 1] > 0.98
    assert say(server, response_format="pcm", sample_rate=RATE).content == sound(server)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("name", "content_type", "magic"),
    [("mp3", "audio/mpeg", b"\xff"), ("opus", "audio/ogg", b"OggS"), ("flac", "audio/flac", b"fLaC")],
)
def test_compressed_formats_can_be_decoded(server, name, content_type, magic, stream):
    answer = say(server, response_format=name, stream=stream)
    assert answer.response.headers["Content-Type"] == content_type
    assert answer.content.startswith(magic)
    # As a reference it is decoded, and each of its frames is a row of the prompt.
    lengths = [
        events(server, ref_audio=in_base64(clip), ref_text="Hi.")[-1]["usage"]["input_tokens"]
        for clip in (say(server, stream=False).content, answer.content)
    ]
    padding = {"flac": 0, "opus": 1, "mp3": 2 if stream else 0}[name]  # Opus rounds up at 48 kHz.
    assert 0 <= lengths[1] - lengths[0] <= padding


def test_mp3_is_the_default_and_flac_comes_whole(server):
    assert server.post(SPEECH, input=TEXT, max_new_tokens=1).headers["Content-Type"] == "audio/mpeg"
    assert "Content-Length" in say(server, response_format="flac").response.headers


def test_events_carry_the_same_bytes_and_the_usage(server):
    *deltas, done = events(server)
    assert len(deltas) > 1 and {delta["type"] for delta in deltas} == {"speech.audio.delta"}
    assert (
        b"".join(base64.b64decode(delta["audio"], validate=True) for delta in deltas) == say(server).content
    )
    usage = done["usage"]
    assert (done["type"], done["finish_reason"], usage["output_tokens"]) == (
        "speech.audio.done",
        "length",
        FRAMES,
    )
    assert usage["total_tokens"] == usage["input_tokens"] + FRAMES
    assert server.get("/metrics").json["latest"]["completion_tokens"] == FRAMES


def test_every_way_to_give_a_voice(server, voices):
    clip = (voices / "ann.wav").read_bytes()
    ann = sound(server, voice="ann")
    assert ann != sound(server) and ann != sound(server, voice="bob")
    assert sound(server, voice={"id": "ann"}) == ann
    for source in (in_base64(clip), f"data:audio/wav;base64,{in_base64(clip)}", "ann.wav"):
        assert sound(server, voice="nova", ref_audio=source, ref_text="I am ann.") == ann
    assert sound(server, references=[{"audio_path": "ann.wav", "text": "I am ann."}]) == ann
    assert server.get("/v1/audio/voices").json == {"voices": ["ann", "bob", "nova"]}


def test_a_stock_name_is_no_voice_unless_the_folder_has_it(server):
    unnamed = server.post(SPEECH, input=TEXT, seed=1, max_new_tokens=FRAMES, response_format="wav")
    assert unnamed.data[WAV_HEADER:] == sound(server, voice="onyx") != sound(server, voice="nova")


def test_several_speakers(server):
    text = "<|speaker:0|> Hello. <|speaker:1|> Good day."
    clips = {"ref_audio": ["ann.wav", "bob.wav"], "ref_text": ["I am ann.", "<|speaker:1|> I am bob."]}
    both = sound(server, text=text, voice=["ann", "bob"])
    assert both == sound(server, text=text, **clips) != sound(server, text=text, voice=["bob", "ann"])


def test_a_reference_is_cached_by_all_of_its_codes(server):
    def cached(codes, text):
        usage = events(server, ref_audio_codes=codes, ref_text="Hi.", input=text)[-1]["usage"]
        return usage["input_tokens_details"]["cached_tokens"]

    codes = np.random.default_rng(0).integers(0, 16, (10, 150)).tolist()
    assert cached(codes, "One.") < 100  # Only the instructions.
    assert cached(codes, "Two.") > 230
    listed = [{"vq_codes": codes, "text": "Hi."}]
    assert sound(server, references=listed) == sound(
        server, ref_audio_codes=codes, ref_text="Hi.", cache_prompt=False
    )
    codes[9][0] ^= 1
    assert cached(codes, "Three.") < 100


def test_requests_in_a_batch_get_what_they_get_alone(server):
    def speak(seed):
        return sound(server, seed=seed, voice=["alloy", "ann"][seed % 2], max_new_tokens=10 + seed)

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(speak, range(6))) == [speak(seed) for seed in range(6)]


def test_a_stall_is_reported(server):
    ends = (events(server, input="Hi", seed=seed, max_new_tokens=None)[-1] for seed in range(50))
    done = next(end for end in ends if end["finish_reason"] != "stop")
    assert (done["finish_reason"], done["usage"]["output_tokens"]) == ("stalled", 168)
    assert "the model stalled in 1 of 1 parts" in server.log


def test_a_stream_ends_with_its_finish_reason(server):
    with server.start(SPEECH, input=TEXT, seed=1, max_new_tokens=1) as connection:
        data = b""
        while not data.endswith(b"\r\n0\r\nX-Finish-Reason: length\r\n\r\n"):
            data += (more := connection.recv(1 << 16))
            assert more


def test_sound_comes_before_the_end_and_leaving_cancels(server):
    speech = server.client().audio.speech.with_streaming_response
    failed = server.get("/metrics").json["summary"]["requests_failed"]
    with speech.create(model="any", voice="ann", input=LONG_TEXT * 5, response_format="pcm") as answer:
        assert next(answer.iter_bytes(1000))
    wait_until(lambda: server.get("/metrics").json["summary"]["requests_failed"] == failed + 1)
    server.wait_for(running=0, request_queue_depth=0)


def test_a_timeout_before_the_first_sound_has_its_status(serve):
    hasty = serve("--token-timeout", 1e-9, model=SPEECH_MODEL)
    assert hasty.post(SPEECH, input=LONG_TEXT, stream=False).error(504)["code"] == "token_timeout"


def test_a_stream_that_times_out_after_its_first_sound_is_broken_off(server, serve):
    started = time.monotonic()
    say(server, LONG_TEXT)
    timeout = 0.5 + 4 * (time.monotonic() - started)  # Ample for the first sound, however slow the build.
    hasty = serve("--token-timeout", timeout, model=SPEECH_MODEL)
    with hasty.start(SPEECH, input=LONG_TEXT * 50) as connection:
        answer = http.client.HTTPResponse(connection)
        answer.begin()
        assert answer.status == 200
        for _ in range(10):  # A sound that is just finished when the server wakes can beat its timer.
            hasty.process.send_signal(signal.SIGSTOP)
            time.sleep(timeout + 0.2)
            hasty.process.send_signal(signal.SIGCONT)
            if hasty.get("/metrics").json["summary"]["requests_failed"]:
                break
        with pytest.raises(http.client.IncompleteRead):
            answer.read()
    assert "--token-timeout" in hasty.log


CODES = [[1, 2]] * 10
MISTAKES = [
    ({"input": None}, "input", "is required"),
    ({"input": " \n"}, "input", "is blank"),
    ({"input": "a <|im_end|>"}, "input", "forbidden tag <|im_end|>"),
    ({"input": "<|speaker:16|> a"}, "input", "speaker"),
    ({"input": LONG_TEXT * 2, "stream": False}, "input", "needs stream"),
    ({"response_format": "aac"}, "response_format", "mp3, opus, flac, wav or pcm"),
    ({"stream_format": "sse", "stream": False}, "stream", "must be true"),
    ({"speed": 1.5}, "speed", "not supported"),
    ({"pitch": 1.5}, "pitch", "not supported"),
    ({"instructions": "Whisper."}, "instructions", "not supported"),
    ({"max_new_tokens": 0}, "max_new_tokens", "must be from 1"),
    ({"top_p": 2}, "top_p", "from 0 to 1"),
    ({"voice": "../ann"}, "voice", "which has ann, bob, nova"),
    ({"voice": "ann", "ref_audio": "bob.wav", "ref_text": "Hi"}, "voice", "cannot go with a reference"),
    ({"ref_audio": "ann.wav"}, "ref_text", "transcript"),
    ({"ref_text": "Hi"}, "ref_audio", "must give a clip"),
    ({"ref_audio": "ann.wav", "ref_text": ""}, "ref_text", "is blank"),
    ({"ref_audio": in_base64(b"no sound at all"), "ref_text": "Hi"}, "ref_audio", "ref_audio: "),
    ({"ref_audio": in_base64(tone(61)), "ref_text": "Hi"}, "ref_audio", "too long, at 61.0 s"),
    ({"ref_audio": "ann.wav", "ref_audio_codes": CODES}, "ref_audio", "cannot go with"),
    ({"ref_audio_codes": CODES[1:], "ref_text": "Hi"}, "ref_audio_codes", "10 lists"),
    ({"ref_audio_codes": [[1], *CODES[1:]], "ref_text": "Hi"}, "ref_audio_codes[1]", "as long as"),
    ({"ref_audio_codes": [[4096]] * 10, "ref_text": "Hi"}, "ref_audio_codes", "out of range"),
    ({"ref_audio_codes": [[]] * 10, "ref_text": "Hi"}, "ref_audio_codes", "is empty"),
    ({"references": [{"text": "Hi"}]}, "references[0]", "must have one of"),
    ({"references": [{"vq_codes": CODES}]}, "references[0].text", "is required"),
]


@pytest.mark.parametrize(("fields", "param", "words"), MISTAKES, ids=[words for *_, words in MISTAKES])
def test_mistakes_name_their_field(server, fields, param, words):
    error = server.post(SPEECH, **{"input": TEXT} | fields).error(400)
    assert error["param"] == param and words in error["message"]


def test_models_tell_whether_they_speak(serve):
    both = serve("--alias", "writer", "--model", SPEECH_MODEL, "--alias", "speaker")
    client = both.client()
    assert {model.id: model.output_modalities for model in client.models.list()} == {
        "writer": ["text"],
        "speaker": ["audio"],
    }
    assert both.post(SPEECH, model="speaker", input=TEXT, max_new_tokens=1).status == 200
    assert (
        "no --voices-dir" in both.post(SPEECH, model="speaker", input=TEXT, voice="ann").error(400)["message"]
    )
    assert "cannot write text" in both.post(CHAT, model="speaker", messages=user("Hi")).error(400)["message"]
    with pytest.raises(openai.BadRequestError, match="cannot speak"):
        client.audio.speech.create(model="writer", voice="alloy", input=TEXT)
