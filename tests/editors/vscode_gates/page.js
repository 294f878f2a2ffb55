// Runs in the page before VS Code does. It lets a test decide the order of events that otherwise depends on speed.

// At the end of a word, VS Code's completion pop-up waits this long for a suggestion. Here it waits until told.
const POPUP_WAIT_MS = 750;
const NEVER_MS = 2 ** 31 - 1;
const popupWaits = new Map();
const { setTimeout: setTimer, clearTimeout: clearTimer } = window;

window.setTimeout = (run, delayMs, ...values) => {
  if (delayMs !== POPUP_WAIT_MS || !/InlineCompletions/.test(new Error().stack)) {
    return setTimer(run, delayMs, ...values);
  }
  const timer = setTimer(run, NEVER_MS);
  popupWaits.set(timer, run);
  return timer;
};

window.clearTimeout = (timer) => {
  popupWaits.delete(timer);
  clearTimer(timer);
};

// Messages to the window, for each socket, while they are held.
let held;

window.WebSocket = class extends WebSocket {
  constructor(...values) {
    super(...values);
    this.addEventListener("message", (event) => {
      if (held) {
        event.stopImmediatePropagation();
        held.set(this, [...(held.get(this) ?? []), event.data]);
      }
    });
  }
};

window.gates = {
  popupWaitCount: () => popupWaits.size,
  endPopupWaits() {
    for (const [timer, run] of [...popupWaits]) {
      window.clearTimeout(timer);
      run();
    }
  },
  holdMessages() {
    held = new Map();
  },
  heldText: () => new Blob([...held.values()].flat()).text(),
  // In one piece, as a window that was busy reads them.
  releaseMessages() {
    const released = held;
    held = undefined;
    for (const [socket, pieces] of released) {
      socket.dispatchEvent(new MessageEvent("message", { data: new Blob(pieces) }));
    }
  },
};
