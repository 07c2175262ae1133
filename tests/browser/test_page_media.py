import base64

from playwright.sync_api import expect

from media_files import in_base64, png, wav
from sounds import SPEECH_MODEL, tone, write_voices

SPEECH = "audio/speech"


def test_images_and_sounds_are_sent_and_kept(visit, goldens):
    user = visit("--model", goldens.parent / "media_goldens" / "gemma4", "--max-tokens", 4)
    expect(user.button("Attach")).to_be_visible()
    user.attach("notes.txt", "text/plain", b"Hello")
    expect(user.page.locator("#toast")).to_contain_text("notes.txt was not attached")
    user.attach("cloth.png", "image/png", png())
    user.attach("loom.wav", "audio/wav", wav())
    expect(user.button("Remove loom.wav")).to_be_visible()
    user.say("What are these?")

    user.page.reload()
    expect(user.page.get_by_alt_text("cloth.png")).to_have_js_property("naturalWidth", 40)
    expect(user.question.locator("audio")).to_have_js_property("duration", 0.5)
    image, sound, _ = user.say("Sure?")["messages"][0]["content"]
    assert image["image_url"]["url"].endswith(in_base64(png()))
    assert sound["audio_url"]["url"].endswith(in_base64(wav()))
    latest = user.server.get("/metrics").json["latest"]
    assert (latest["image_count"], latest["audio_count"]) == (1, 1) and latest["cached_tokens"] > 0


def test_a_damaged_image_can_be_taken_out_again(visit, goldens):
    user = visit("--model", goldens.parent / "media_goldens" / "idefics3", "--max-tokens", 4)
    expect(user.button("Attach")).to_be_visible()
    user.attach("loom.wav", "audio/wav", wav())
    expect(user.page.locator("#toast")).to_contain_text("takes no audio")
    user.attach("cloth.png", "image/png", png()[:60])
    expect(user.button("Remove cloth.png")).to_be_visible()
    user.say("What is this?")
    expect(user.reply.get_by_role("alert")).to_contain_text("cloth.png: ")
    user.button("Edit").click()
    user.button("Remove cloth.png").click()
    user.answered(lambda: user.page.keyboard.press("Enter"))
    expect(user.reply).to_contain_text("4 tokens")


def test_speech_is_played_as_it_comes_and_kept_as_a_file(visit, goldens, tmp_path):
    models = ("--model", SPEECH_MODEL, "--alias", "voice", "--model", goldens / "llama", "--alias", "text")
    user = visit(*models, "--voices-dir", write_voices(tmp_path, ann=0.1), "--max-tokens", 4)
    user.page.evaluate("""() => {
      const { start } = AudioBufferSourceNode.prototype;
      window.played = 0;
      AudioBufferSourceNode.prototype.start = function (time) {
        window.played += this.buffer.length;
        start.call(this, time);
      };
    }""")
    user.configure(voice="ann", seed=1, max_new_tokens=12)
    request = user.say("Good morning.", path=SPEECH)
    assert request["voice"] == "ann"
    with user.page.expect_download() as download:
        user.page.get_by_role("link", name="Download").click()
    whole = user.server.post(f"/v1/{SPEECH}", **request | {"stream_format": "audio", "stream": False}).data
    assert download.value.path().read_bytes() == whole
    assert user.page.evaluate("played") == (len(whole) - 44) // 2
    expect(user.reply.locator("audio")).to_have_js_property("readyState", 4)

    user.attach("me.wav", "audio/wav", tone())
    user.page.get_by_label("What is said in me.wav").fill("Hello.")
    request = user.say("Good evening.", path=SPEECH)
    assert (base64.b64decode(request["ref_audio"][0].split(",")[1]), request["ref_text"]) == (
        tone(),
        ["Hello."],
    )
    expect(user.reply.locator("audio")).to_be_visible()

    user.page.get_by_label("Model", exact=True).select_option("text")
    assert len(user.say("Hi")["messages"]) == 1
    assert user.answered(user.button("Read aloud").click, path=SPEECH)["model"] == "voice"
    expect(user.reply.locator("audio")).to_be_visible()
