// One tree, with one resource's numbers for each node. Nodes lie in the tree's order, so a domain
// is a range of positions.

import { get } from "./api.js";

export const cluster = { layout_key: "", names: [], positions: new Map(), domains: [] };

export async function loadCluster({ tree, resource }) {
  const { layout, ...reply } = await get("page/map", {
    tree,
    resource,
    layout_key: cluster.layout_key,
  });
  for (const flag of ["held", "cordoned", "not_ready"]) reply[flag] = new Set(reply[flag]);
  Object.assign(cluster, reply);
  if (!layout) return;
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
