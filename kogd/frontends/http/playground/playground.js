// Whatever the server says reaches the page through textContent alone, so it can never become markup.

const PAUSE_MS = 60;
const MAX_TOKENS = 192;
const STOPS = { line: ["\n"], block: ["\n\n\n", "\ndef ", "\nclass ", "\nfunction ", "\nfn ", "\nfunc "] };

const element = (id) => document.getElementById(id);
const show = (id, text) => (element(id).textContent = text);
const code = element("code");

let token = sessionStorage.getItem("kogd-token") ?? "";
let infills = null; // unknown until the model has loaded
let suggestion = "";
let suggestedAt = null; // the cursor's place while a request runs or its suggestion shows
let running = null;
let pause = 0;
let hasTyped = false;

class Refusal extends Error {
  constructor(error, status) {
    super(error.message);
    this.param = error.param;
    this.status = status;
  }
}

async function call(path, options = {}) {
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({})); // a proxy's own error page is not JSON
  throw new Refusal(body.error ?? { message: `The server answered ${response.status}.` }, response.status);
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const blocks = (unread + read.value).split("\n\n");
    unread = blocks.pop();
    for (const data of blocks.map((block) => block.slice("data: ".length))) {
      if (data === "[DONE]") return;
      const event = JSON.parse(data);
      if (event.error) throw new Refusal(event.error, event.error.code === "invalid_api_key" ? 401 : 0);
      yield event;
    }
  }
  throw new Error("The stream broke off.");
}

function setStatus(text, isError = false) {
  show("status", text);
  element("status").classList.toggle("error", isError);
}

function report(error) {
  if (error.status === 401) {
    element("sign-in").hidden = false;
    if (!hasTyped) element("token").focus(); // or else the next keys, meant for the code, would go there
    setStatus(token ? "That token is unknown or revoked." : "Enter a token to begin.", Boolean(token));
  } else {
    setStatus(error instanceof Refusal ? error.message : "Cannot reach the daemon. Is it still running?", true);
  }
}

function draw() {
  const cursor = suggestedAt ?? code.selectionEnd;
  show("before", code.value.slice(0, cursor));
  show("ghost", suggestion);
  show("after", code.value.slice(cursor));
  element("accept").disabled = !suggestion;
}

/** Scrolls to as much of the suggestion as fits with the cursor. The browser does not, as the mirror grows after it looks. */
function reveal() {
  code.scrollTop = 0;
  for (const id of ["ghost", "caret"]) element(id).scrollIntoView({ block: "nearest" });
}

/** Where in the code a point is, if a suggestion has pushed the text there away from its place in the textarea. */
function displacedOffset({ clientX, clientY }) {
  code.style.pointerEvents = "none";
  const position = document.caretPositionFromPoint?.(clientX, clientY);
  const range = position ? null : document.caretRangeFromPoint?.(clientX, clientY); // older Safari has only this
  code.style.pointerEvents = "";
  const [node, offset] = position ? [position.offsetNode, position.offset] : [range?.startContainer, range?.startOffset];
  if (!element("mirror").contains(node) || element("before").contains(node)) return null;
  if (element("ghost").contains(node)) return suggestedAt;
  return element("after").contains(node) ? suggestedAt + offset : code.value.length;
}

function dismiss() {
  clearTimeout(pause);
  running?.abort();
  if (suggestedAt !== null) setStatus("");
  [running, suggestion, suggestedAt] = [null, "", null];
  draw();
}

async function complete() {
  dismiss();
  if (code.selectionStart !== code.selectionEnd) return;
  const { signal } = (running = new AbortController());
  suggestedAt = code.selectionStart;
  setStatus(infills === null ? "Waiting for the model to load…" : "Completing…");
  try {
    await stream(signal);
    setStatus(suggestion ? "Press Tab to accept." : "The model has nothing to add here.");
    show("spoken", suggestion && `Suggestion: ${suggestion}`);
    if (infills === null) readModel().catch(report);
  } catch (error) {
    if (signal.aborted) return;
    dismiss();
    if (error.param === "suffix" && infills !== false) start(); // the model turned out not to infill
    else report(error);
  }
}

async function stream(signal) {
  const body = JSON.stringify({
    prompt: code.value.slice(0, suggestedAt).toWellFormed(),
    suffix: infills === false ? "" : code.value.slice(suggestedAt).toWellFormed(),
    max_tokens: MAX_TOKENS,
    temperature: 0,
    stop: STOPS[element("length").value],
    stream: true,
    stream_options: { include_usage: true },
  });
  const askedAt = performance.now();
  let hasBegun = false;
  for await (const event of events(await call("v1/completions", { method: "POST", body, signal }))) {
    signal.throwIfAborted();
    if (!hasBegun) showFigures(performance.now() - askedAt);
    hasBegun = true;
    suggestion += event.choices[0]?.text ?? "";
    if (event.usage) showTotals(event.usage, event.timings);
    draw();
    reveal();
  }
  signal.throwIfAborted();
}

function showFigures(firstTokenMs) {
  show("first-token", `${firstTokenMs.toFixed(firstTokenMs < 100 ? 1 : 0)} ms`);
  for (const id of ["speed", "output", "cached"]) show(id, "–");
}

function showTotals(usage, timings) {
  const speed = timings.predicted_per_second; // the daemon's own clock: a network delivers tokens in bursts
  show("speed", speed ? `${Math.round(speed).toLocaleString("en")} tokens/s` : "–");
  show("output", `${usage.completion_tokens} ${usage.completion_tokens === 1 ? "token" : "tokens"}`);
  show("cached", `${usage.prompt_tokens_details.cached_tokens} of ${usage.prompt_tokens}`);
}

function insert(text) {
  code.focus();
  document.execCommand("insertText", false, text); // the only way to edit that keeps the browser's undo
}

async function readModel() {
  const [model] = (await (await call("v1/models")).json()).data;
  infills = model.infills;
  show("model", model.id + (infills === false ? " · sees only the text above the cursor" : ""));
}

async function start() {
  try {
    await readModel();
  } catch (error) {
    return report(error);
  }
  element("sign-in").hidden = true;
  code.focus();
  await complete();
}

code.addEventListener("input", (event) => {
  hasTyped = true;
  dismiss();
  reveal();
  if (!event.isComposing) pause = setTimeout(complete, PAUSE_MS);
});

code.addEventListener("mousedown", (event) => {
  const offset = suggestion && event.button === 0 ? displacedOffset(event) : null;
  if (offset === null) return;
  event.preventDefault();
  code.focus({ preventScroll: true });
  code.setSelectionRange(event.shiftKey ? suggestedAt : offset, offset);
  dismiss();
});

code.addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  if (event.key === "Tab" && !event.shiftKey && suggestion) {
    insert(suggestion);
  } else if (event.key === "Escape") {
    dismiss();
  } else if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    complete();
  } else if (event.key === "Enter") {
    const line = code.value.slice(0, code.selectionStart).split("\n").pop();
    const indent = line.match(/^[ \t]*/)[0];
    const step = indent.includes("\t") ? "\t" : "    ";
    insert(`\n${indent}${/[:{[(]\s*$/.test(line) ? step : ""}`);
  } else {
    return;
  }
  event.preventDefault();
});

document.addEventListener("selectionchange", () => {
  if (suggestedAt !== null && (code.selectionStart !== suggestedAt || code.selectionEnd !== suggestedAt)) dismiss();
});

element("accept").addEventListener("click", () => insert(suggestion));
element("length").addEventListener("change", complete);
element("complete").addEventListener("click", () => {
  code.focus();
  complete();
});
element("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  token = element("token").value.trim();
  sessionStorage.setItem("kogd-token", token);
  start();
});

code.selectionStart = code.selectionEnd = code.value.indexOf("\n\n\n");
draw();
start();
