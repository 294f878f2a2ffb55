const { checkName } = require("./names");

class Emitter {
  listeners = new Map();

  on(name, listener) {
    checkName(name);
    const known = this.listeners.get(name) ?? [];
    this.listeners.set(name, [...known, listener]);
  }
}

function debounce(action, wait) {
  let timer = null;
  return (...values) => {
    clearTimeout(timer);
    timer = setTimeout(() => action(...values), wait);
  };
}

module.exports = { Emitter, debounce };
