// The statistics and the recent events of one key of an `events` counter.

import { createElement, getElement, renderCells, renderList, setMessage, setText } from "./dom.js";
import { MISSING, formatNumber, formatTime } from "./format.js";
import { createCounterPanel } from "./selected_counter.js";
import { addStateListener, getParameter, setParameters } from "./view_state.js";

const STATS_COLUMNS = ["window", "count", "distinct", "changes", "sum", "min", "mean", "max"];

const keyInput = getElement("key");
let defaultKey = null; // shown while the URL names no key

const toKeyParameters = ({ text, hex }) => ({ key: hex ? null : text, key_hex: hex });

const hasSelectedKey = () => getParameter("key") || getParameter("key_hex");

function getKeyParameters() {
  if (hasSelectedKey()) return toKeyParameters({ text: getParameter("key"), hex: getParameter("key_hex") });
  return defaultKey?.counterName === getParameter("counter") ? toKeyParameters(defaultKey) : null;
}

export function setDefaultKey(counterName, key) {
  if (defaultKey?.counterName === counterName) return;
  defaultKey = { counterName, ...key };
  panel.update();
}

export function selectKey(key) {
  setParameters(toKeyParameters(key));
  getElement("key-details").scrollIntoView({ block: "nearest" });
}

// Each cell repeats its column's header in `data-label`, for the stacked layout of a narrow viewport.
function renderTable(table, rows, headerCount) {
  renderList(table.tBodies[0], rows, {
    getId: (_, index) => index,
    create: () => createElement("tr"),
    update(row, texts) {
      renderCells(
        row,
        texts.map((text) => text ?? MISSING),
        headerCount,
      );
      for (const cell of row.cells) cell.dataset.label = table.rows[0].cells[cell.cellIndex].textContent;
    },
  });
}

function render({ key, stats, events, event_count: eventCount }) {
  // The default key may have been forgotten, so without events its name must not stay on the page.
  const isStaleDefault = !eventCount && !hasSelectedKey();
  if (isStaleDefault) defaultKey = null;
  setText(getElement("key-name"), isStaleDefault ? "" : key);
  setMessage(getElement("key-note"), eventCount || isStaleDefault ? "" : "This key has no events in any window.");
  renderTable(
    getElement("stats"),
    stats.map((row) => STATS_COLUMNS.map((column) => row[column])),
    1,
  );
  renderTable(
    getElement("events"),
    events.map((event) => [formatTime(event.at), event.value, event.item, event.event_id]),
    0,
  );
  setText(
    getElement("events").caption,
    eventCount > events.length
      ? `Newest ${events.length} of ${formatNumber(eventCount)} events`
      : "Events, newest first",
  );
  getElement("events").classList.toggle(
    "without-ids",
    events.every((event) => event.event_id === null),
  );
  getElement("key-tables").hidden = !eventCount;
}

const panel = createCounterPanel(getElement("key-details"), [], render, getKeyParameters);

let lastKeyParameter;

function updateKeyInput() {
  if (getParameter("key") !== lastKeyParameter) keyInput.value = (lastKeyParameter = getParameter("key")) ?? "";
}

getElement("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  selectKey({ text: keyInput.value.toWellFormed() });
});
addStateListener(updateKeyInput);
updateKeyInput();
