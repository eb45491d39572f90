// Formats numbers, sizes and times. Times are Unix seconds, and are shown in the view's time zone.

import { getTimeZone } from "./time_zone.js";

const DURATION_UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
];

export const MISSING = "–";

export const formatNumber = (value) => value?.toLocaleString("en") ?? MISSING;

export const formatCompact = (value) => value.toLocaleString("en", { notation: "compact", maximumFractionDigits: 2 });

export const formatPercent = (fraction, digitCount = 2) => `${(100 * fraction).toFixed(digitCount)}%`;

export const pluralize = (count, noun) => (count === 1 ? noun : `${noun}s`);

export const formatCount = (count, noun) => `${formatNumber(count)} ${pluralize(count, noun)}`;

export function formatBytes(byteCount) {
  const power = Math.min(Math.floor(Math.log2(byteCount || 1) / 10), 4);
  const scaled = byteCount / 1024 ** power;
  return `${scaled.toFixed(power && scaled < 100 ? 1 : 0)}\u00a0${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function formatDuration(seconds) {
  const [unit, size] =
    DURATION_UNITS.find(([, size]) => seconds >= size && seconds % size === 0) ?? DURATION_UNITS.at(-1);
  return `${seconds / size}${unit}`;
}

export function formatRoundedDuration(seconds) {
  const [unit, size] = DURATION_UNITS.find(([, size]) => seconds >= 2 * size) ?? DURATION_UNITS.at(-1);
  return `${Math.floor(seconds / size)}${unit}`;
}

export const formatDate = (time, options) =>
  new Date(time * 1000).toLocaleString("en-GB", { timeZone: getTimeZone(), ...options });

export const formatDay = (time) => formatDate(time, { dateStyle: "medium" });

// Omits the date if it is today's.
export function formatTime(time) {
  const isToday = formatDay(time) === formatDay(Date.now() / 1000);
  return formatDate(time, { dateStyle: isToday ? undefined : "medium", timeStyle: "medium" });
}

export function formatPeriod(unit, start) {
  if (unit === "month") return formatDate(start, { month: "long", year: "numeric" });
  if (unit === "week") return `Week of ${formatDate(start, { day: "numeric", month: "short" })}`;
  return formatDate(start, { weekday: "short", day: "numeric", month: "short" });
}

export function formatRefusals(countsByCode) {
  const entries = Object.entries(countsByCode).toSorted((left, right) => right[1] - left[1]);
  return entries.map(([code, count]) => `${code}\u00a0${formatNumber(count)}`).join(" · ");
}
