// Draws a domain's nodes on a canvas, one square each, with its parts set apart.

import { cluster } from "./cluster.js";

/** The ways in which nodes are lit up. Where two meet, the later is drawn inside the earlier. */
export const MARKS = {
  drained: "Drained",
  reserved: "Reserved",
  planned: "Would go here",
  pods: "Its pods",
  victims: "Victims",
};

const STEPS = 8;
const PITCHES = [52, 44, 36, 30, 24, 20, 16, 13, 11, 9, 8, 7, 6, 5, 4, 3, 2, 1];

export function palette() {
  // `color` resolves light-dark(), and a pixel turns that into the rgb() that a canvas sets quickly.
  const probe = document.body.appendChild(document.createElement("i"));
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const resolve = (value) => {
    probe.style.color = value;
    pen.fillStyle = getComputedStyle(probe).color;
    pen.fillRect(0, 0, 1, 1);
    return `rgb(${pen.getImageData(0, 0, 1, 1).data.slice(0, 3).join()})`;
  };
  const names = ["idle", "hot", "held", "down", "faint", ...Object.keys(MARKS)];
  const colors = Object.fromEntries(names.map((name) => [name, resolve(`var(--${name})`)]));
  colors.heat = Array.from({ length: STEPS + 1 }, (_, step) => {
    const part = step && 20 + (80 * step) / STEPS;
    return resolve(`color-mix(in oklab, var(--hot) ${part}%, var(--idle))`);
  });
  probe.remove();
  return colors;
}

/** The runs of positions that are drawn as one block each. */
export function partsOf(domain) {
  const parts = [[domain.start, domain.ownEnd], ...domain.children.map((c) => [c.start, c.end])];
  return parts.filter(([start, end]) => end > start);
}

/** The fewest columns that need no more rows than `most` would. */
const evenly = (count, most) => Math.ceil(count / Math.ceil(count / most));

/** Puts the blocks in rows, with squares of `pitch` pixels. */
function arrange(parts, width, pitch) {
  const across = Math.max(1, Math.floor((width + 1) / pitch));
  const gap = Math.max(2, Math.round(pitch * 0.45));
  const blocks = [];
  let [x, y, rowHeight, right] = [0, 0, 0, 0];
  for (const [start, end] of parts) {
    const side = Math.ceil(Math.sqrt(end - start));
    const even = [side, side + 1, side - 1].find((n) => n && (end - start) % n === 0) ?? side;
    const columns = parts.length > 1 ? Math.min(across, even) : evenly(end - start, across);
    if (x && x + columns * pitch > width + 1) [x, y, rowHeight] = [0, y + rowHeight + gap, 0];
    blocks.push({ start, end, x, y, columns });
    rowHeight = Math.max(rowHeight, Math.ceil((end - start) / columns) * pitch);
    right = Math.max(right, x + columns * pitch);
    x += columns * pitch + gap;
  }
  return { blocks, width: right, height: y + rowHeight };
}

/** The largest squares with which every one of these fits its box. */
export function pitchFor(partsOfEach, width, height) {
  const fits = (pitch) =>
    partsOfEach.every((parts) => arrange(parts, width, pitch).height <= height);
  return PITCHES.find(fits) ?? 1;
}

function heatOf(position) {
  const [used, size] = [cluster.used[position], cluster.allocatable[position]];
  if (used <= 0) return 0;
  return used >= size ? STEPS : Math.min(STEPS - 1, Math.ceil((STEPS * used) / size));
}

/** Returns `nodeAt`, from a point to the position of a node, and `centreOf`, the other way. */
export function paint(canvas, parts, { room, pitch, colors, marks }) {
  const { blocks, width, height } = arrange(parts, room, pitch);
  const scale = devicePixelRatio;
  Object.assign(canvas, { width: width * scale, height: height * scale });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const pen = canvas.getContext("2d");
  pen.scale(scale, scale);
  const size = pitch - (pitch > 15 ? 3 : pitch > 8 ? 2 : pitch > 4 ? 1 : 0);
  for (const { start, end, x, y, columns } of blocks) {
    for (let position = start; position < end; position++) {
      const index = position - start;
      const corner = [x + (index % columns) * pitch, y + Math.floor(index / columns) * pitch];
      paintNode(pen, position, corner, size, colors, marks);
    }
  }
  const nodeAt = (pointX, pointY) => {
    for (const { start, end, x, y, columns } of blocks) {
      const [column, row] = [Math.floor((pointX - x) / pitch), Math.floor((pointY - y) / pitch)];
      const position = start + row * columns + column;
      if (column >= 0 && column < columns && row >= 0 && position < end) return position;
    }
  };
  const centreOf = (position) => {
    const block = blocks.find(({ start, end }) => start <= position && position < end);
    if (!block) return null;
    const [index, { x, y, columns }] = [position - block.start, block];
    const [column, row] = [index % columns, Math.floor(index / columns)];
    return [x + column * pitch + size / 2, y + row * pitch + size / 2];
  };
  return { nodeAt, centreOf };
}

function paintNode(pen, position, [x, y], size, colors, marks) {
  const square = (color, inset = 0) => {
    pen.fillStyle = color;
    if (size < 8) return pen.fillRect(x + inset, y + inset, size - 2 * inset, size - 2 * inset);
    pen.beginPath();
    pen.roundRect(
      x + inset,
      y + inset,
      size - 2 * inset,
      size - 2 * inset,
      Math.max(1, size / 6 - inset / 2),
    );
    pen.fill();
  };
  const kinds = marks.get(position);
  pen.globalAlpha = kinds || !marks.size ? 1 : 0.4;
  if (kinds) {
    square(colors[kinds[0]]);
    if (kinds[1] && size > 5) square(colors[kinds[1]], Math.round(size / 4));
    return;
  }
  const off = cluster.not_ready.has(position)
    ? colors.down
    : cluster.cordoned.has(position) && colors.faint;
  const held = cluster.held.has(position) && colors.held;
  if (size < 8) return square(off || held || colors.heat[heatOf(position)]);
  square(colors.heat[heatOf(position)]);
  if (held) square(held, Math.round(size / 3.2));
  if (!off) return;
  Object.assign(pen, { strokeStyle: off, lineWidth: Math.max(1.5, size / 12), lineCap: "round" });
  const [near, far] = [size * 0.3, size * 0.7];
  pen.beginPath();
  pen.moveTo(x + near, y + near);
  pen.lineTo(x + far, y + far);
  pen.moveTo(x + far, y + near);
  pen.lineTo(x + near, y + far);
  pen.stroke();
}
