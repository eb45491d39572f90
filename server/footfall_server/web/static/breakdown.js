// The busiest values of each tag, which toggle the filter, and the busiest keys.

import { createElement, getElement, renderList, setMessage, setText } from "./dom.js";
import { formatNumber } from "./format.js";
import { selectKey, setDefaultKey } from "./key_details.js";
import { createCounterPanel } from "./selected_counter.js";
import { getFilter, getParameter, setParameters, toggleFilter } from "./view_state.js";

const COLLAPSED_ROW_COUNT = 8;

function createRow(row, onclick) {
  const label = createElement("span", { className: "text" }, row.text);
  const cells = [label, createElement("span", { className: "count" }), createElement("span", { className: "bar" })];
  return createElement("li", {}, createElement(onclick ? "button" : "div", { className: "row", onclick }, ...cells));
}

// `name` is a tag's name, or null for the group of keys.
function createGroup({ name }) {
  const heading = createElement("h4", { className: "text" }, name ?? "keys");
  return createElement("div", { role: "group", ariaLabel: name ?? "keys" }, heading, createElement("ol"));
}

function updateGroup(element, { name, rows }, counter) {
  const selectedValues = new Set(getFilter().flatMap((pair) => (pair[0] === name ? [pair[1]] : [])));
  const visibleRows = rows.filter(
    ({ text }, index) => getParameter("expanded") || index < COLLAPSED_ROW_COUNT || selectedValues.has(text),
  );
  function createClickHandler(row) {
    if (name !== null) return () => toggleFilter(name, row.text);
    return counter.panels.includes("key") ? () => selectKey(row) : null;
  }
  renderList(element.lastChild, visibleRows, {
    getId: ({ text, hex }) => JSON.stringify([counter.info.kind, hex, text]),
    create: (row) => createRow(row, createClickHandler(row)),
    update({ firstChild: row }, { text, count }) {
      if (name !== null) row.ariaPressed = selectedValues.has(text);
      setText(row.children[1], formatNumber(count));
      row.lastChild.style.setProperty("--fraction", count / rows[0].count);
    },
  });
}

function describeEmptyResult(info, window) {
  if (info.keys || info.kind === "events") return `No key was active in the last ${window}.`;
  return "Record users with tags, such as a region and a platform, to see a breakdown here.";
}

function render({ tags, keys, window }, counter) {
  const groups = [...tags, ...(keys.length ? [{ name: null, rows: keys }] : [])];
  const hasEvents = counter.info.kind === "events";
  setText(getElement("breakdown-title"), tags.length ? "By tag" : "Busiest keys");
  setText(
    getElement("breakdown-unit"),
    `${hasEvents ? "events" : "users"} in ${window}${tags.length ? " · select values to filter" : ""}`,
  );
  getElement("groups").classList.toggle("untagged", !tags.length);
  renderList(getElement("groups"), groups, {
    getId: ({ name }) => JSON.stringify(name),
    create: createGroup,
    update: (element, group) => updateGroup(element, group, counter),
  });
  getElement("expand").hidden = groups.every(({ rows }) => rows.length <= COLLAPSED_ROW_COUNT);
  setText(getElement("expand"), getParameter("expanded") ? "Show fewer" : "Show more");
  setMessage(getElement("breakdown-note"), groups.length ? "" : describeEmptyResult(counter.info, window));
  if (hasEvents && keys.length) setDefaultKey(counter.info.name, keys[0]);
}

createCounterPanel(getElement("breakdown"), ["window", "where"], render);
getElement("expand").addEventListener("click", () => setParameters({ expanded: getParameter("expanded") ? null : 1 }));
