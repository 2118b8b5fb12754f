import {
  DndContext,
  DragOverlay,
  KeyboardSensor,
  MouseSensor,
  TouchSensor,
  html,
  pointerWithin,
  rectIntersection,
  useSensor,
  useSensors,
  useState,
} from "../../vendor/ui.js";
import { move } from "../actions.js";
import { selection } from "../state.js";
import { moveSelection } from "./bulk.js";
import { Face } from "./card.js";

const MOUSE = { activationConstraint: { distance: 5 } };
// A short hold tells a drag from a scroll.
const TOUCH = { activationConstraint: { delay: 250, tolerance: 8 } };
const KEYBOARD = {
  keyboardCodes: { start: ["Space"], cancel: ["Escape", "Tab"], end: ["Space", "Enter"] },
  scrollBehavior: "instant",
  coordinateGetter(event, { context: { droppableContainers, over, active }, currentCoordinates }) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.code];
    const columns = droppableContainers
      .getEnabled()
      .map((column) => ({ id: column.id, left: column.node.current.getBoundingClientRect().left }));
    columns.sort((one, other) => one.left - other.left);
    const next =
      step && columns[columns.findIndex(({ id }) => id === (over?.id ?? active.data.current.task.status)) + step];
    return next ? { x: next.left + 6, y: currentCoordinates.y } : undefined;
  },
};
const titleOf = (active) => active.data.current.task?.title;
const SPOKEN = {
  screenReaderInstructions: {
    draggable: "Space picks the card up. Left and right choose a column, and Space puts it down.",
  },
  announcements: {
    onDragStart: ({ active }) => `Picked up ${titleOf(active)}.`,
    onDragOver: ({ over }) => over && `Over ${over.id}.`,
    onDragEnd: ({ over }) => (over ? `Put down in ${over.id}.` : "Put back."),
    onDragCancel: () => "Put back.",
  },
};

const columnUnder = (state) => (state.pointerCoordinates ? pointerWithin(state) : rectIntersection(state));

export function Dragging({ children }) {
  const sensors = useSensors(
    useSensor(MouseSensor, MOUSE),
    useSensor(TouchSensor, TOUCH),
    useSensor(KeyboardSensor, KEYBOARD),
  );
  const [task, setTask] = useState(null);
  async function drop({ over, activatorEvent }) {
    setTask(null);
    if (!over || over.id === task.status) return;
    await (selection.value.has(task.id) ? moveSelection(over.id) : move([task], over.id));
    if (activatorEvent.type === "keydown") followWithFocus(task.id);
  }
  return html`
    <${DndContext}
      sensors=${sensors}
      collisionDetection=${columnUnder}
      accessibility=${SPOKEN}
      onDragStart=${({ active }) => setTask(active.data.current.task)}
      onDragEnd=${drop}
      onDragCancel=${() => setTask(null)}
    >
      ${children}
      <${DragOverlay} dropAnimation=${null}>
        ${
          task &&
          html`
            <div class="card flying">
              <${Face}
                task=${task}
                title=${html`
                  <span class="card-title">${task.title}</span>
                `}
              />
            </div>
          `
        }
      <//>
    <//>
  `;
}

// The card is drawn anew in its new column, which drops the focus.
function followWithFocus(id) {
  const observer = new MutationObserver(() => {
    if (document.activeElement === document.body) document.querySelector(`[data-task="${CSS.escape(id)}"] a`)?.focus();
  });
  observer.observe(document.querySelector(".columns"), { childList: true, subtree: true });
  setTimeout(() => observer.disconnect(), 2000);
}
