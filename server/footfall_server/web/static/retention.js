// The retention grid: for each cohort, the fraction that was active in each later period.

import { createElement, getElement, renderCells, renderList, setText } from "./dom.js";
import { MISSING, formatCount, formatDay, formatNumber, formatPercent, formatPeriod } from "./format.js";
import { getSelectedValue, renderRadioGroup } from "./radio_group.js";
import { createCounterPanel } from "./selected_counter.js";
import { getTimeZone } from "./time_zone.js";
import { addStateListener } from "./view_state.js";

const UNITS = ["day", "week"];
const COHORT_TYPES = ["new", "active"];
const DAY_SECONDS = 86400;

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

// A cell is [returned count, cohort size]. A column's total covers the cohorts that have reached it.
function listRows(cohorts, unit, offsets) {
  const totals = offsets.map((offset) => {
    const complete = cohorts.filter(({ returned }) => offset < returned.length);
    return [sum(complete.map(({ returned }) => returned[offset])), sum(complete.map(({ size }) => size))];
  });
  return [
    { label: "All cohorts", size: sum(cohorts.map(({ size }) => size)), cells: totals },
    ...cohorts.map(({ start, size, returned }) => ({
      label: formatPeriod(unit, start),
      size,
      cells: returned.map((count) => [count, size]),
    })),
  ];
}

function updateRow(row, { label, size, cells }, offsets) {
  const texts = cells.map(([count, total]) => (total ? formatPercent(count / total, 0) : MISSING));
  renderCells(row, [label, formatNumber(size), ...offsets.map((offset) => texts[offset] ?? "")], 1);
  for (const offset of offsets) {
    const [count, total] = cells[offset] ?? [];
    const cell = row.cells[offset + 2];
    cell.title = total ? `${formatNumber(count)} of ${formatCount(total, "user")}` : "";
    cell.style.setProperty("--fraction", total ? 0.08 + count / total : 0);
  }
}

function describeGrid({ cohorts, lookback_days: lookbackDays, data_since: dataSince }, unit) {
  if (!cohorts.length) return "The grid starts with the first event.";
  const members = lookbackDays ? ` who were not active in the ${formatCount(lookbackDays, "day")} before it` : "";
  const isLookbackPartial = lookbackDays && dataSince > cohorts[0].start - lookbackDays * DAY_SECONDS;
  const partialNote = isLookbackPartial
    ? ` The data starts on ${formatDay(dataSince)}, so users from before then count as new once.`
    : "";
  return `A ${unit}'s cohort is its users${members}. A cell is the share of them active in a later, finished ${unit}.${partialNote}`;
}

function render(retention) {
  const { cohorts } = retention;
  const unit = getSelectedValue("cohort_step", UNITS);
  const table = getElement("retention-grid");
  const offsets = [...(cohorts[0]?.returned.keys() ?? [])];
  const headers = ["Cohort", "Users", ...offsets.map((offset) => `${unit[0].toUpperCase()}${offset + 1}`)];
  table.hidden = !cohorts.length;
  renderCells(table.tHead.rows[0], headers, headers.length);
  renderList(table.tBodies[0], listRows(cohorts, unit, offsets), {
    getId: (_, index) => index,
    create: () => createElement("tr"),
    update: (element, row) => updateRow(element, row, offsets),
  });
  setText(getElement("retention-caption"), describeGrid(retention, unit));
}

// Outside `render`, so that a refused selection can be changed.
function renderControls() {
  renderRadioGroup(getElement("cohort-types"), "cohort", COHORT_TYPES);
  renderRadioGroup(getElement("cohort-steps"), "cohort_step", UNITS);
}

createCounterPanel(getElement("retention"), ["where", "cohort", "cohort_step"], render, () => ({ tz: getTimeZone() }));
addStateListener(renderControls);
renderControls();
