// Numbers, names and times as a person reads them.

import { now } from "./feeds.js";

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 1 });
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const words = (code) => code.toLowerCase().replaceAll("_", " ");
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const shortName = (key) => key.slice(key.lastIndexOf("/") + 1);
export const unitOf = (resource) =>
  resource.replace(/^(.*\/)?([cg]pu)$/, (_, __, s) => `${s.toUpperCase()}s`);

export function amount(resource, value) {
  if (resource === "cpu") return number(value / 1000);
  if (!/^memory$|storage$|^hugepages-/.test(resource) || value < 1024) return number(value);
  const power = Math.min(5, Math.floor(Math.log2(value) / 10));
  return `${number(value / 1024 ** power)} ${"KMGTP"[power - 1]}i`;
}

export const quantity = (resource, value) => `${amount(resource, value)} ${unitOf(resource)}`;

export function duration(ms) {
  const minutes = Math.round(ms / 60_000);
  if (minutes < 1) return `${Math.max(0, Math.round(ms / 1000))} s`;
  if (minutes < 60) return `${minutes} min`;
  if (minutes >= 2880) return `${number(minutes / 1440)} days`;
  return `${Math.floor(minutes / 60)} h${minutes % 60 ? ` ${minutes % 60} min` : ""}`;
}

export function age(time) {
  const ms = now() - Date.parse(time);
  return ms < 60_000 ? "just now" : `${duration(ms)} ago`;
}

export function fromNow(time) {
  const ms = Date.parse(time) - now();
  return ms < 1000 ? "now" : ms < 60_000 ? "within a minute" : `in ${duration(ms)}`;
}

/** With the year, unless that is this one. */
export function day(time) {
  const date = new Date(time);
  const year = date.getFullYear() === new Date(now()).getFullYear() ? undefined : "numeric";
  return date.toLocaleDateString("en", { year, month: "short", day: "numeric" });
}

/** In the browser's zone, with the day unless that is today. */
export function clock(time, { seconds = false } = {}) {
  const style = { timeStyle: seconds ? "medium" : "short", hourCycle: "h23" };
  const hour = new Date(time).toLocaleTimeString("en", style);
  return day(time) === day(now()) ? hour : `${day(time)} ${hour}`;
}

export const joined = (...parts) => parts.flat().filter(Boolean).join(" · ");

export function shapeOf({ pod_sets, nodes, waiting }) {
  const pods = Object.values(nodes).reduce((a, b) => a + b, waiting);
  if (pod_sets.length !== 1) return counted(pods, "pod");
  const [{ count, requests }] = pod_sets;
  const resource =
    Object.keys(requests).find((name) => name.includes("/")) ?? Object.keys(requests)[0];
  return resource ? `${count} × ${quantity(resource, requests[resource])}` : counted(count, "pod");
}
