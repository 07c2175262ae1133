// Requests to the server. Paths are relative, so that a proxy may serve the page under any prefix.

import { apiKey } from "./settings.js";

class ApiError extends Error {
  constructor(message, code) {
    super(message);
    this.code = code;
  }
}

const ADVICE = {
  invalid_api_key: () =>
    apiKey() ? "The server does not accept this API key." : "This server needs an API key.",
  context_length_exceeded: (message) => `${sentence(message)} Shorten the message, or start a new chat.`,
};

const sentence = (text) =>
  text.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1)).replace(/\.?$/, ".");

function explain({ message, code }) {
  return new ApiError((ADVICE[code] ?? sentence)(message), code);
}

async function request(path, options = {}) {
  const headers = { Accept: "application/json", "Content-Type": "application/json" };
  if (apiKey()) headers.Authorization = `Bearer ${apiKey()}`;
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new ApiError("The server cannot be reached.", "unreachable");
  });
  if (response.ok) return response;
  // A proxy's own errors are not JSON.
  const body = await response.json().catch(() => null);
  throw explain(
    body?.error?.message ? body.error : { message: `The server answered with status ${response.status}` },
  );
}

export async function getJson(path) {
  return (await request(path, { signal: AbortSignal.timeout(10_000) })).json();
}

/** Posts `body`, and yields the JSON of each server-sent event. The caller knows which event is the last. */
export async function* streamEvents(path, body, signal) {
  const response = await request(path, { method: "POST", body: JSON.stringify(body), signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unfinished = ""; ; ) {
    const { done, value } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new ApiError("The connection was lost before the reply ended.", "unreachable");
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((text) => text.startsWith("data: {"))) {
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw explain(event.error);
      yield event;
    }
  }
}
