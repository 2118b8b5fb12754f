import { Graph, layout } from "../../vendor/layout.js";
import { html, icons, useLayoutEffect, useMemo, useRef, useState } from "../../vendor/ui.js";
import { counted } from "../format.js";
import { Assignee, StatusIcon } from "../ui/badges.js";
import { Button, Icon } from "../ui/controls.js";

const NODE = { width: 164, height: 72 };
const MARGIN = 16;
const LEAST_ZOOM = 0.78;
const MOST_NODES = 150;

function laidOut(nodes, direction) {
  const graph = new Graph().setGraph({
    rankdir: direction,
    nodesep: 14,
    ranksep: 36,
    marginx: MARGIN,
    marginy: MARGIN,
  });
  for (const node of nodes) graph.setNode(`n${node.id}`, { ...NODE });
  for (const node of nodes)
    for (const need of node.needs) graph.setEdge(`n${need}`, `n${node.id}`, { from: need, to: node.id });
  layout(graph);
  return {
    direction,
    ...graph.graph(),
    at: (id) => graph.node(`n${id}`),
    edges: graph.edges().map((edge) => graph.edge(edge)),
  };
}

// Leaves and enters at the middle of a side, and passes through the points that keep it clear of other nodes.
function curve({ at, direction }, { from, to, points }) {
  const [dx, dy] = direction === "LR" ? [NODE.width / 2, 0] : [0, NODE.height / 2];
  const ends = [
    { x: at(from).x + dx, y: at(from).y + dy },
    { x: at(to).x - dx, y: at(to).y - dy },
  ];
  const passed = points.slice(2, -2).filter((_, index) => index % 2 === 0);
  const stops = [
    ends[0],
    ...passed.flatMap(({ x, y }) => [
      { x: x - dx, y: y - dy },
      { x: x + dx, y: y + dy },
    ]),
    ends[1],
  ];
  const bends = stops.slice(1).map((b, index) => {
    const a = stops[index];
    const [x, y] = [(a.x + b.x) / 2, (a.y + b.y) / 2];
    return dx ? `C${x},${a.y} ${x},${b.y} ${b.x},${b.y}` : `C${a.x},${y} ${b.x},${y} ${b.x},${b.y}`;
  });
  return `M${stops[0].x},${stops[0].y}${bends.join("")}`;
}

// One level of a plan: the tasks directly in an epic, or at the top if `epicId` is none of its nodes.
// An inner epic stands for all its tasks. A task elsewhere that this level waits for is shown as `isOutside`.
function levelOf({ nodes: all, critical_path: wholePath }, epicId) {
  const root = all.at(-1);
  const byId = new Map(all.map((node) => [node.id, node]));
  const above = (node) =>
    node === root ? [] : [...above(byId.get(node.part_of) ?? root), byId.get(node.part_of) ?? root];
  const last = byId.get(epicId) ?? root;
  const shownAs = (id) => {
    const line = [...above(byId.get(id)), byId.get(id)];
    return line.includes(last) ? (line[line.indexOf(last) + 1] ?? last).id : null;
  };
  const members = Map.groupBy(all, (node) => shownAs(node.id));
  const inside = all
    .filter((node) => members.has(node.id))
    .map((node) => {
      const needs = members.get(node.id).flatMap((one) => one.needs.map((need) => shownAs(need) ?? need));
      const tasks = members.get(node.id).filter((one) => one !== node && one.status !== "archived");
      return { ...node, tasks, needs: [...new Set(needs)].filter((need) => need !== node.id) };
    });
  const needed = new Set(inside.flatMap((node) => node.needs));
  const outside = (members.get(null) ?? []).filter((node) => needed.has(node.id));
  return {
    nodes: [
      ...outside.map((node) => ({ ...node, tasks: [], needs: [], isOutside: true })),
      ...inside.toSorted((a, b) => (a.id === last.id) - (b.id === last.id)),
    ],
    path: wholePath.map((id) => shownAs(id) ?? id).filter((id, index, ids) => id !== ids[index - 1]),
    trail: [...above(last), last],
  };
}

export function PlanGraph({ graph, current, onOpen }) {
  const [epicId, setEpicId] = useState(graph.nodes.find((node) => node.id === current)?.part_of);
  const { nodes, path, trail } = levelOf(graph, epicId);
  const heading = useRef();
  function enter(epic) {
    setEpicId(epic.id);
    // The button that had the focus is about to go.
    heading.current.focus();
  }
  const steps = graph.critical_path.length;
  return html`
    ${
      graph.nodes.some((node) => node.part_of) &&
      html`
        <nav class="row levels" aria-label="Levels of the plan" tabindex="-1" ref=${heading}>
          ${trail.map((epic, depth) => {
            const title = depth ? epic.title : "Whole plan";
            return epic === trail.at(-1)
              ? html`
                  <strong class="clip" aria-current="true">${title}</strong>
                `
              : html`
                  <${Button} quiet onClick=${() => enter(epic)}><span class="clip">${title}</span><//>
                  <${Icon} of=${icons.ChevronRight} />
                `;
          })}
          ${
            trail.length === 1 &&
            html`
              <span class="muted">Click an epic to see its tasks.</span>
            `
          }
        </nav>
      `
    }
    <${Level}
      nodes=${nodes}
      path=${path}
      current=${current}
      onOpen=${(node) => (node.tasks.length ? enter(node) : onOpen(graph.nodes.find((one) => one.id === node.id)))}
    />
    ${
      steps > 1 &&
      html`
        <p class="legend muted">
          <i />
          Critical path: ${steps} steps remain in a row
        </p>
      `
    }
  `;
}

function captionOf({ tasks, status, standing, isOutside }, isLast) {
  if (isOutside) return "elsewhere";
  if (isLast) return "judged last";
  if (!tasks.length) return status !== "proposed" && (standing || status);
  const count = (wanted) => tasks.filter((task) => task.status === wanted).length;
  if (count("blocked"))
    return html`
      <span class="danger-text">${count("blocked")} blocked</span>
    `;
  return status === "proposed" ? counted(tasks.length, "task") : `${count("done")}/${tasks.length} done`;
}

function Level({ nodes, path, current, onOpen }) {
  const frame = useRef();
  const [room, setRoom] = useState(0);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([entry]) => setRoom(entry.contentRect.width));
    observer.observe(frame.current);
    return () => observer.disconnect();
  }, []);
  const shape = JSON.stringify(nodes.map((node) => [node.id, node.needs]));
  const options = useMemo(
    () => (nodes.length > MOST_NODES ? [] : ["LR", "TB"].map((direction) => laidOut(nodes, direction))),
    [shape],
  );
  const drawing =
    options.find((one) => one.width * LEAST_ZOOM <= room) ?? options.toSorted((a, b) => a.width - b.width)[0];
  const zoom = drawing && String(Math.max(LEAST_ZOOM, Math.min(1, room / drawing.width)));
  const isCritical = ({ from, to }) => path.some((id, index) => id === from && path[index + 1] === to);
  const drawNode = (node, style) => html`
    <button
      key=${node.id}
      style=${style}
      title=${node.title}
      onClick=${() => onOpen(node)}
      class="node ${path.length > 1 && path.includes(node.id) ? "critical" : ""} ${node === nodes.at(-1) ? "root" : ""}"
      data-kind=${node.isOutside ? "outside" : node.tasks.length ? "epic" : null}
      data-status=${node.status}
      aria-current=${node.id === current ? "true" : null}
    >
      <span class="node-title">
        <${StatusIcon} status=${node.status} />
        <span class="clamp" dir="auto">${node.title}</span>
      </span>
      <span class="card-line">
        <${Assignee} name=${node.assignee} />
        <span class="grow" />
        ${captionOf(node, node === nodes.at(-1))}
      </span>
    </button>
  `;
  const place = ({ x, y }) => ({ left: `${x - NODE.width / 2}px`, top: `${y - NODE.height / 2}px` });
  return html`
    <div class="graph" role="group" aria-label="The plan as a graph" ref=${frame}>
      ${
        !drawing &&
        html`
          <div class="unlaid">${nodes.map((node) => drawNode(node))}</div>
        `
      }
      ${
        drawing &&
        room > 0 &&
        html`
          <div class="canvas" style=${{ width: `${drawing.width}px`, height: `${drawing.height}px`, zoom }}>
            <svg width=${drawing.width} height=${drawing.height} aria-hidden="true">
              <defs>
                ${["plain", "critical"].map(
                  (kind) => html`
                    <marker
                      id="arrow-${kind}"
                      class=${kind}
                      markerUnits="userSpaceOnUse"
                      markerWidth="7"
                      markerHeight="8"
                      refX="6"
                      refY="4"
                      orient="auto"
                    >
                      <polygon points="0,0 7,4 0,8" />
                    </marker>
                  `,
                )}
              </defs>
              ${drawing.edges
                .toSorted((a, b) => isCritical(a) - isCritical(b))
                .map((edge) => {
                  const kind = isCritical(edge) ? "critical" : "plain";
                  return html`
                    <path class=${kind} d=${curve(drawing, edge)} marker-end="url(#arrow-${kind})" />
                  `;
                })}
            </svg>
            ${nodes.map((node) => drawNode(node, place(drawing.at(node.id))))}
          </div>
        `
      }
    </div>
  `;
}
