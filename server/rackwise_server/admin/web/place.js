// What is being looked at. It lives in the address, so that Back works and a link can be shared.

const NAMES = ["tree", "resource", "tab", "workload", "node"];

export function place() {
  const given = new URLSearchParams(location.hash.slice(1));
  const found = Object.fromEntries(NAMES.map((name) => [name, given.get(name) ?? ""]));
  return { ...found, tab: found.tab || "waiting", path: given.getAll("path") };
}

export function go(changes) {
  const { path, ...rest } = { ...place(), ...changes };
  const pairs = Object.entries(rest).filter(([, value]) => value);
  location.hash = new URLSearchParams([...pairs, ...path.map((name) => ["path", name])]);
}

export const showWorkload = (workload) => go({ workload, node: "" });
export const showNode = (node) => go({ node, workload: "" });
