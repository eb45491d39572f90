// The ticks of a chart's axes, as [value, label].

import { formatCompact, formatDate } from "./format.js";

const [MINUTE, HOUR, DAY] = [60, 3600, 86400];
const TIME_STEPS = [
  ...[1, 2, 5, 10, 15, 30].flatMap((step) => [step, step * MINUTE]),
  ...[1, 2, 3, 6, 12].map((hours) => hours * HOUR),
].toSorted((left, right) => left - right);

// From zero to at least `countMax`.
export function computeCountTicks(countMax) {
  const stepMin = Math.max(countMax / 5, 1);
  const power = 10 ** Math.floor(Math.log10(stepMin));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= stepMin);
  const length = Math.max(Math.ceil(countMax / step), 1) + 1;
  return Array.from({ length }, (_, index) => [index * step, formatCompact(index * step)]);
}

// Returns the seconds by which the view's time zone is ahead of UTC at `time`.
function getUtcOffset(time) {
  const [, sign, hours = 0, minutes = 0] =
    formatDate(time, { timeZoneName: "longOffset" }).match(/([+-])(\d\d):(\d\d)/) ?? [];
  return (sign === "-" ? -1 : 1) * (hours * HOUR + minutes * MINUTE);
}

// At most about `tickCountMax` ticks, on round local times.
export function computeTimeTicks(start, end, tickCountMax) {
  const stepMin = (end - start) / tickCountMax;
  const step = TIME_STEPS.find((step) => step >= stepMin) ?? Math.ceil(stepMin / DAY) * DAY;
  const startOffset = getUtcOffset(start);
  const ticks = [];
  for (let localTime = Math.ceil((start + startOffset) / step) * step; ; localTime += step) {
    const time = localTime - (step > HOUR ? getUtcOffset(localTime - startOffset) : startOffset);
    if (time > end) return ticks;
    const isMidnight = (time + getUtcOffset(time)) % DAY === 0;
    const style = isMidnight ? { day: "numeric", month: "short" } : { timeStyle: step < MINUTE ? "medium" : "short" };
    if (time >= start) ticks.push([time, formatDate(time, style)]);
  }
}
