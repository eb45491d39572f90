// The selected counter: its live number, its window, its tag filter and its settings.

import "./actives.js";
import "./breakdown.js";
import { createElement, getElement, renderList, setText } from "./dom.js";
import {
  MISSING,
  formatBytes,
  formatCount,
  formatDuration,
  formatNumber,
  formatPercent,
  formatRefusals,
  formatTime,
  pluralize,
} from "./format.js";
import "./history.js";
import "./key_details.js";
import { Panel } from "./panel.js";
import { renderRadioGroup } from "./radio_group.js";
import "./retention.js";
import { getSelectedCounter, setSelectedCounter } from "./selected_counter.js";
import { addStateListener, buildViewUrl, getFilter, getParameter, setParameters, toggleFilter } from "./view_state.js";

const COARSE_WINDOW_BUCKETS = 5;

// The current bucket may have only just begun, so "the last 1d" would mislead for a window of few buckets.
function describeTimeRange(info, window, { start, end }) {
  const isCoarse = end - start < COARSE_WINDOW_BUCKETS * info.bucket;
  if (info.clock === "wall") return isCoarse ? `since ${formatTime(start)}` : `in the last ${window}`;
  return `${isCoarse ? `from ${formatTime(start)}` : `in the ${window} up`} to ${formatTime(info.now)}`;
}

function describeNumber({ info, window, count }) {
  if (info.now === null) return "No events yet. This counter's clock starts with the first.";
  if (!count) return `${pluralize(info.keys, "key")} with events since ${formatTime(info.data_since)}`;
  const partialNote = count.data_since > count.start ? `, with data since ${formatTime(count.data_since)}` : "";
  return `distinct ${pluralize(count.count, "user")} ${describeTimeRange(info, window, count)}${partialNote}`;
}

function listDetails({ info, count }) {
  return Object.entries({
    Kind: info.kind,
    Bucket: info.bucket && formatDuration(info.bucket),
    "Standard error": count?.error && formatPercent(count.error),
    "Longest window": formatDuration(info.max_window ?? info.window),
    History: info.history && formatDuration(info.history),
    "History since": info.history_since && formatTime(info.history_since),
    Clock: info.clock === "wall" ? "the server's" : "the newest event",
    "Data since": info.data_since === null ? MISSING : formatTime(info.data_since),
    Keys: formatNumber(info.keys),
    Memory: formatBytes(info.memory_bytes),
    Accepted: formatCount(info.accepted, "event"),
    Refused: formatRefusals(info.refused) || "none",
  }).filter(([, text]) => text);
}

function render(counter) {
  const { info, windows, window, count } = counter;
  const error = count?.error ?? 0;
  setText(getElement("number"), formatNumber(count ? count.count : info.keys));
  setText(getElement("accuracy"), error ? `estimate ±${formatPercent(error)}` : "exact");
  getElement("accuracy").classList.toggle("estimate", error > 0);
  setText(getElement("description"), describeNumber(counter));
  // On an `events` counter the window applies only to the busiest keys.
  renderRadioGroup(getElement("windows"), "window", count ? windows : [], window);
  renderRadioGroup(getElement("key-windows"), "window", count ? [] : windows, window);
  renderRadioGroup(getElement("ranges"), "range", counter.ranges ?? [], counter.range);
  renderList(getElement("details-list"), listDetails(counter), {
    getId: ([term]) => term,
    create: ([term]) => createElement("div", {}, createElement("dt", {}, term), createElement("dd")),
    update: (row, [, text]) => setText(row.lastChild, text),
  });
  setSelectedCounter(counter);
  renderHeading();
}

function renderHeading() {
  const name = getParameter("counter") ?? "";
  document.title = name ? `${name} · Footfall` : "Footfall";
  setText(getElement("name"), name);
  getElement("counter").hidden = !name;
  getElement("counter").classList.toggle("unloaded", !getSelectedCounter());
  getElement("filter").hidden = !getParameter("where");
  renderList(getElement("filter-list"), getFilter(), {
    getId: (pair) => JSON.stringify(pair),
    create: ([name, value]) => {
      const properties = {
        className: "chip",
        ariaLabel: `Remove the filter ${name}: ${value}`,
        onclick: () => toggleFilter(name, value),
      };
      return createElement("button", properties, createElement("span", { className: "text" }, `${name}: ${value}`));
    },
  });
}

new Panel(getElement("live"), {
  getUrl: () => getParameter("counter") && buildViewUrl("counter", ["counter", "window", "where", "range"]),
  observedElement: getElement("counter"), // every other panel depends on this result
  render,
  handleError(error) {
    if (!["no_such_counter", "unauthorized"].includes(error.code)) return;
    setSelectedCounter(null);
    renderHeading();
  },
});

getElement("clear-filter").addEventListener("click", () => setParameters({ where: null }));
addStateListener(renderHeading);
renderHeading();
