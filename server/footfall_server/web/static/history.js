// The chart of the selected counter's history, with its peaks.

import { LineChart, findPeakIndex } from "./chart.js";
import { getElement, setText } from "./dom.js";
import { formatDuration, formatNumber, formatTime } from "./format.js";
import { createCounterPanel } from "./selected_counter.js";
import { getTimeZone } from "./time_zone.js";
import { getParameter } from "./view_state.js";

const chart = new LineChart(getElement("history-chart"));

function describeChart({ points, step }, { info, window, windows }) {
  if (!points.length) return "The chart starts with the first event.";
  if (info.kind === "fixed") {
    const filterNote = getParameter("where") ? " It covers all users: the stored history has no tags." : "";
    return `The highest count in each ${step}, with logouts.${filterNote}`;
  }
  const stepNote = step === formatDuration(info.bucket) ? `every ${step}` : `the highest in each ${step}`;
  const hasLittleHistory = window === windows.at(-1) && info.grace < info.max_window / 4;
  const hint = hasLittleHistory ? " The longest window has little history; raise grace for more." : "";
  return `Distinct users in the ${window} before each point, ${stepNote}.${hint}`;
}

function renderPeak(id, label, time, count) {
  const element = getElement(id);
  element.hidden = !count;
  if (!count) return;
  setText(element.firstElementChild, formatNumber(count));
  setText(element.lastElementChild, `${label} ${formatTime(time)}`);
}

function render(history, counter) {
  const { info, count } = counter;
  // The history is polled less often, so the live number extends the line if both count the same users.
  const ignoresFilter = info.kind === "fixed" && getParameter("where");
  const isLiveNumberComparable = getElement("live").dataset.state === "ready" && !ignoresFilter;
  const peakLabel = ignoresFilter ? "unfiltered peak at" : "peak at";
  const isExtended = isLiveNumberComparable && info.now > history.points.at(-1)?.[0];
  chart.draw(isExtended ? [...history.points, [info.now, count.count]] : history.points);
  renderPeak("peak", peakLabel, ...(chart.points[findPeakIndex(chart.points)] ?? []));
  const isLivePeak = isExtended && count.count > history.today?.count;
  renderPeak(
    "todays-peak",
    `today's ${peakLabel}`,
    ...(isLivePeak ? chart.points.at(-1) : [history.today?.at, history.today?.count]),
  );
  setText(getElement("history-caption"), describeChart(history, counter));
}

createCounterPanel(getElement("history"), ["window", "where", "range"], render, () => ({ tz: getTimeZone() }));
