// One tree, with one resource's numbers for each node. Nodes lie in the tree's order, so a domain
// is a range of positions.

import { Refusal } from "./api.js";
import { Feed } from "./feeds.js";

export const cluster = { layout_key: "", names: [], positions: new Map(), domains: [], loads: 0 };

new Feed({
  ask: ({ tree, resource }) => ({ tree, resource }),
  load: async (question, { get }) =>
    take(await get("page/map", { ...question, layout_key: cluster.layout_key })),
});

function take({ layout, ...reply }) {
  for (const flag of ["held", "cordoned", "not_ready"]) reply[flag] = new Set(reply[flag]);
  Object.assign(cluster, reply, { loads: cluster.loads + 1 });
  if (layout) takeLayout(layout);
  return cluster;
}

function takeLayout(layout) {
  cluster.names = layout.nodes;
  cluster.positions = new Map(layout.nodes.map((name, position) => [name, position]));
  cluster.domains = [];
  for (const [name, level, parentIndex, start, end] of layout.domains) {
    const parent = cluster.domains[parentIndex];
    const domain = {
      name,
      level,
      start,
      end,
      parent,
      path: parent ? [...parent.path, name] : [],
      children: [],
    };
    parent?.children.push(domain);
    cluster.domains.push(domain);
  }
  const byName = new Intl.Collator("en", { numeric: true }).compare;
  for (const domain of cluster.domains) {
    // A domain's own nodes come before those of its children.
    domain.ownEnd = domain.children[0]?.start ?? domain.end;
    domain.children.sort((a, b) => byName(a.name, b.name));
  }
}

/** The domain at a path, or else its nearest ancestor that exists. */
export function domainAt(path) {
  let domain = cluster.domains[0];
  for (const name of path) {
    const child = domain.children.find((each) => each.name === name);
    if (!child) break;
    domain = child;
  }
  return domain;
}

export function homeOf(position) {
  let domain = cluster.domains[0];
  while (position >= domain.ownEnd) {
    domain = domain.children.find((child) => child.start <= position && position < child.end);
  }
  return domain;
}

export function totals({ start, end }) {
  const sums = { allocatable: 0, used: 0, free: 0 };
  for (const column of Object.keys(sums)) {
    for (let position = start; position < end; position++)
      sums[column] += cluster[column][position];
  }
  return sums;
}

/** The lowest domain that holds those of the nodes that exist. */
export function spanOf(names) {
  const positions = names.map((name) => cluster.positions.get(name)).filter((p) => p !== undefined);
  let domain = positions.length ? homeOf(positions[0]) : cluster.domains[0];
  while (positions.some((each) => each < domain.start || each >= domain.end))
    domain = domain.parent;
  return domain;
}

export const labelOf = (domain) => domain.path.join("/");

/** The domain that someone typed, by its name or its whole path. */
export function domainNamed(text) {
  const below = cluster.domains.slice(1);
  const exact = below.filter((domain) => labelOf(domain) === text);
  const found = exact.length ? exact : below.filter((domain) => domain.name === text);
  if (found.length === 1) return found[0];
  throw new Refusal(
    400,
    found.length
      ? `Several domains are named ${text}. Give the whole path, such as ${labelOf(found[0])}.`
      : `${cluster.tree} has no node or domain named ${text}.`,
  );
}

export const nodesOf = (record) => record?.assignments.flatMap((each) => each.nodes) ?? [];

/** Pairs the nodes that a workload leaves with those that it goes to. */
export const movesOf = (from, to) =>
  Array.from({ length: from.length && to.length && Math.max(from.length, to.length) }, (_, i) => [
    from[i % from.length],
    to[i % to.length],
  ]);
