// Asks for speech, plays it as it arrives, and leaves a WAV file of it.

import { streamEvents } from "./api.js";
import { dataUrl } from "./attachments.js";
import { sampling, voice } from "./settings.js";

// Playback starts this far ahead, so that an uneven network does not break it up.
const LEAD_SECONDS = 0.15;

/** A streamed WAV file of one 16-bit channel, which may arrive cut at any byte. */
class WavStream {
  #header = null;
  #pending = new Uint8Array();
  #pieces = [];

  get rate() {
    return this.#header.getUint32(24, true);
  }

  /** Returns the samples that these bytes complete. */
  add(bytes) {
    let data = new Uint8Array(this.#pending.length + bytes.length);
    data.set(this.#pending);
    data.set(bytes, this.#pending.length);
    if (!this.#header && data.length >= 44) {
      this.#header = new DataView(data.slice(0, 44).buffer);
      data = data.slice(44);
    }
    const samples = new Int16Array(data.buffer, 0, this.#header ? data.length >> 1 : 0);
    this.#pending = data.slice(samples.byteLength);
    if (samples.length > 0) this.#pieces.push(samples);
    return samples;
  }

  /** With the lengths that the streamed header could not state. Undefined if no sound has come. */
  toBlob() {
    const size = this.#pieces.reduce((sum, piece) => sum + piece.byteLength, 0);
    if (size === 0) return undefined;
    this.#header.setUint32(4, 36 + size, true);
    this.#header.setUint32(40, size, true);
    return new Blob([this.#header, ...this.#pieces], { type: "audio/wav" });
  }
}

class Player {
  #context = new AudioContext();
  #endsAt = 0;

  play(samples, rate) {
    const buffer = this.#context.createBuffer(1, samples.length, rate);
    buffer.copyToChannel(
      Float32Array.from(samples, (sample) => sample / 32768),
      0,
    );
    const source = new AudioBufferSourceNode(this.#context, { buffer });
    source.connect(this.#context.destination);
    if (this.#endsAt <= this.#context.currentTime) this.#endsAt = this.#context.currentTime + LEAD_SECONDS;
    source.start(this.#endsAt);
    this.#endsAt += buffer.duration;
  }

  /** Waits for what is queued, unless `signal` ends it or the browser is not playing. */
  async close(signal) {
    while (!signal.aborted && this.#context.state === "running" && this.#context.currentTime < this.#endsAt) {
      await new Promise((resolve) => setTimeout(resolve, 50));
    }
    await this.#context.close();
  }
}

async function voiceFields(references) {
  if (references.length === 0) return { voice: voice() };
  return {
    ref_audio: await Promise.all(references.map(dataUrl)),
    ref_text: references.map(({ transcript }) => transcript),
  };
}

/** Says `text` in the voice of its `attachments`, if any. Even if it fails, `message.sound` gets the sound so far. */
export async function speak(model, { text, attachments = [] }, message, signal) {
  const player = new Player();
  const wav = new WavStream();
  const format = { response_format: "wav", stream_format: "sse" };
  try {
    const body = {
      model: model.id,
      input: text,
      ...format,
      ...sampling("audio"),
      ...(await voiceFields(attachments)),
    };
    for await (const event of streamEvents("v1/audio/speech", body, signal)) {
      if (event.type === "speech.audio.done") return event.finish_reason;
      const samples = wav.add(Uint8Array.from(atob(event.audio), (letter) => letter.charCodeAt(0)));
      if (samples.length > 0) player.play(samples, wav.rate);
    }
  } finally {
    message.sound = wav.toBlob() ?? message.sound;
    await player.close(signal);
  }
}
