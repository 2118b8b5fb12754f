// Triage has one key for each action.
import { html, useLayoutEffect, useRef } from "../../vendor/ui.js";
import { route } from "../route.js";
import { Button } from "../ui/controls.js";

// Runs the action of a key that is pressed outside any field or dialog. This goes before the page's own shortcuts.
export function useKeys(actions) {
  const latest = useRef();
  latest.current = actions;
  useLayoutEffect(() => {
    function onKeyDown(event) {
      const isTaken = event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey;
      const isElsewhere =
        route.peek().task || event.target.closest("dialog, textarea, select, .picker, input:not([type=radio])");
      const action = latest.current[event.key];
      if (isTaken || isElsewhere || !action) return;
      event.preventDefault();
      // A key that is held down must not decide on card after card.
      if (!event.repeat || action.repeats) action();
    }
    document.addEventListener("keydown", onKeyDown);
    return () => document.removeEventListener("keydown", onKeyDown);
  }, []);
}

export const Keyed = ({ letter, children, ...rest }) => html`
  <${Button} aria-keyshortcuts=${letter} ...${rest}>
    ${children}
    <kbd aria-hidden="true" data-key=${letter} />
  <//>
`;
