// Daily, weekly and monthly active users, by the calendar of the view's time zone.

import { BarChart } from "./chart.js";
import { getElement, setText } from "./dom.js";
import { formatNumber, formatPeriod, formatTime } from "./format.js";
import { getSelectedValue, renderRadioGroup } from "./radio_group.js";
import { createCounterPanel } from "./selected_counter.js";
import { getTimeZone } from "./time_zone.js";

const UNITS = ["day", "week", "month"];
const CURRENT_PERIOD_LABELS = { day: "Today", week: "This week", month: "This month" };
const PREVIOUS_PERIOD_LABELS = { day: "Yesterday", week: "Last week", month: "Last month" };

const chart = new BarChart(getElement("actives-chart"));

function renderSummary(unit, { points, error }, { info }) {
  const [label, value, note] = getElement(`actives-${unit}`).children;
  const [previous, current] = [points.at(-2), points.at(-1)];
  // On an event clock the current period may be long past.
  const formatLabel = (labels, point) =>
    info.clock === "event" && point ? formatPeriod(unit, point[0]) : labels[unit];
  const formatValue = (point) => (point && info.kind === "sketch" ? "≈" : "") + formatNumber(point?.[1]);
  setText(label, formatLabel(CURRENT_PERIOD_LABELS, current));
  setText(value, formatValue(current));
  setText(
    note,
    previous
      ? `${formatLabel(PREVIOUS_PERIOD_LABELS, previous)}: ${formatValue(previous)}`
      : error
        ? "not available"
        : "",
  );
}

function describeChart(unit, { points, error }, { info }) {
  if (error) return `Not available: ${error}.`;
  if (!points.length) return "The chart starts with the first event.";
  const partialNote = info.data_since > points[0][0] ? ` The first has data since ${formatTime(info.data_since)}.` : "";
  return `Distinct users in each calendar ${unit} in ${getTimeZone()}. The last is unfinished.${partialNote}`;
}

function render(actives, counter) {
  const unit = getSelectedValue("period", UNITS);
  renderRadioGroup(getElement("periods"), "period", UNITS);
  for (const unit of UNITS) renderSummary(unit, actives[unit], counter);
  chart.unit = unit;
  getElement("actives-chart").hidden = !actives[unit].points.length;
  chart.draw(actives[unit].points);
  setText(getElement("actives-caption"), describeChart(unit, actives[unit], counter));
}

createCounterPanel(getElement("actives"), ["where"], render, () => ({ tz: getTimeZone() }));
