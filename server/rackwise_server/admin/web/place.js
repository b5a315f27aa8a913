// What is being looked at. All of it lives in the address, so Back works and any view can be shared.

const DEFAULTS = {
  view: "map",
  tree: "",
  resource: "",
  path: [],
  order: "over_share",
  match: "",
  period: "7d",
  judged: "",
  page: "",

  tab: "waiting",
  of: "",
  from: "",
  kind: "",
  since: "",
  until: "",

  q: "",
  q_from: "",

  workload: "",
  node: "",
  queue: "",
  reservation: "",

  ask: "",
  drain: [],
  manifests: "",
  goal: "",
  target: "",
  only: "",
};

export const NO_DETAIL = { workload: "", node: "", queue: "", reservation: "" };

let parsed = { hash: null };

export function place() {
  if (parsed.hash === location.hash) return parsed.place;
  const given = new URLSearchParams(location.hash.slice(1));
  const read = ([name, usual]) => [
    name,
    Array.isArray(usual) ? given.getAll(name) : given.get(name) || usual,
  ];
  parsed = { hash: location.hash, place: Object.fromEntries(Object.entries(DEFAULTS).map(read)) };
  return parsed.place;
}

/** With `replace`, as while someone types, it leaves no step for Back. */
export function go(changes, { replace = false } = {}) {
  const pairs = Object.entries({ ...place(), ...changes })
    .filter(([name, value]) => value !== DEFAULTS[name])
    .flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  const hash = `#${new URLSearchParams(pairs.filter(([, value]) => value))}`;
  if (replace) location.replace(hash);
  else location.hash = hash;
}

/** Opens the details of a workload, a node, a queue or a reservation. */
export const show = (kind, name) => go({ ...NO_DETAIL, [kind]: name });
export const showTab = (tab, more) => go({ ...NO_DETAIL, tab, from: "", only: "", ...more });
export const showView = (view) => go({ view, page: "" });
export const showDomain = ({ tree, path }) => go({ view: "map", page: "", tree, path });

/** Keeps a control and a part of the address the same. A change resets the parts in `resets`. */
export function bind(control, name, ...resets) {
  const cleared = Object.fromEntries(resets.map((each) => [each, ""]));
  const typed = control.tagName === "INPUT";
  control.oninput = () => go({ [name]: control.value, ...cleared }, { replace: typed });
  const follow = () => control.value !== place()[name] && (control.value = place()[name]);
  addEventListener("hashchange", follow);
  follow();
}
