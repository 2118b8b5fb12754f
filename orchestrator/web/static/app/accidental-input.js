// A double click or a stray key must not ask a model or start a worker.
const STEPS_A_SELECT = /^(Arrow.+|Page.+|Home|End|\S)$/;

function ignore(event) {
  event.preventDefault();
  event.stopPropagation();
}

// The first click has changed the page, so the second would land on something that nobody chose.
function onClick(event) {
  if (event.detail > 1 && event.target.closest("button, a, .scrim")) ignore(event);
}

function onKeyDown(event) {
  const { key, target } = event;
  if (key === "Enter" && event.repeat) ignore(event);
  // A closed select would commit each option on the way to the one that is wanted.
  if (target.matches("select") && target.showPicker && STEPS_A_SELECT.test(key) && !event.ctrlKey && !event.metaKey) {
    ignore(event);
    target.showPicker();
  }
}

export function ignoreAccidentalInput() {
  addEventListener("click", onClick, { capture: true });
  addEventListener("keydown", onKeyDown, { capture: true });
}
