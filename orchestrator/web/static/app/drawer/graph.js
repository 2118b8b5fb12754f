import { Graph, layout } from "../../vendor/layout.js";
import { html, useLayoutEffect, useMemo, useRef, useState } from "../../vendor/ui.js";
import { Assignee, StatusIcon } from "../ui/badges.js";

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

export function PlanGraph({ graph: { nodes, critical_path: path }, current, onOpen }) {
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
  const isCritical = ({ from, to }) => path.includes(from) && path[path.indexOf(from) + 1] === to;
  const drawNode = (node, style) => html`
    <button
      key=${node.id}
      style=${style}
      title=${node.title}
      onClick=${() => onOpen(node)}
      class="node ${path.length > 1 && path.includes(node.id) ? "critical" : ""} ${node === nodes.at(-1) ? "root" : ""}"
      data-status=${node.status}
      aria-current=${node.id === current ? "true" : null}
    >
      <span class="node-title">
        <${StatusIcon} status=${node.status} />
        <span class="clamp" dir="auto">${node.title}</span>
      </span>
      <span class="card-line">
        ${
          node.assignee &&
          html`
            <${Assignee} name=${node.assignee} />
          `
        }
        <span class="grow" />
        ${node === nodes.at(-1) ? "judged last" : node.status !== "proposed" && node.status}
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
    ${
      path.length > 1 &&
      html`
        <p class="legend muted">
          <i />
          Critical path: ${path.length} steps remain in a row
        </p>
      `
    }
  `;
}
