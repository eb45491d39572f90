// Charts of [time, count] points, with a cursor for the pointer and the keyboard.

import { computeCountTicks, computeTimeTicks } from "./axes.js";
import { createElement, createSvgElement, setText } from "./dom.js";
import { formatCount, formatDate, formatPeriod, formatTime } from "./format.js";

const MARGIN = { top: 10, right: 8, bottom: 24, left: 42 };
const LABEL_WIDTH = 66;
const TOOLTIP_GAP = 12;
const BAR_WIDTH_MAX = 56;
const SPAN_SECONDS_MIN = 60;

const findMinIndex = (points, getScore) =>
  points.reduce((best, point, index) => (getScore(point, index) < getScore(points[best], best) ? index : best), 0);

export const findPeakIndex = (points) => findMinIndex(points, ([, count]) => -count);

// A subclass provides `getX(index)`, `listTimeTicks()`, `createMarks()` and `formatLabel(index)`.
class Chart {
  points = [];
  #element;
  #svg = createSvgElement("svg", { "aria-hidden": true });
  #cursor = createSvgElement("g");
  #tooltip = createElement(
    "p",
    { className: "tooltip", hidden: true },
    createElement("b"),
    createElement("span", { className: "muted" }),
  );
  #cursorTime = null;

  constructor(element) {
    this.#element = element;
    element.append(this.#svg, this.#tooltip);
    element.addEventListener("pointermove", (event) => this.#handlePointer(event));
    element.addEventListener("pointerdown", (event) => this.#handlePointer(event));
    element.addEventListener("pointerleave", (event) => event.pointerType === "touch" || this.#hideCursor());
    element.addEventListener("focus", () => this.#moveCursor(this.#getCursorIndex()));
    element.addEventListener("blur", () => this.#hideCursor());
    element.addEventListener("keydown", (event) => this.#handleKey(event));
    new ResizeObserver(() => this.draw(this.points)).observe(element);
  }

  draw(points) {
    this.points = points;
    this.#svg.replaceChildren(...(points.length && this.#element.clientWidth ? this.#createShapes() : []));
    this.#drawCursor();
  }

  getY(count) {
    return this.bottom - (count / this.countMax) * (this.bottom - MARGIN.top);
  }

  createDot(index, className) {
    return createSvgElement("circle", {
      class: className,
      cx: this.getX(index),
      cy: this.getY(this.points[index][1]),
      r: 4.5,
    });
  }

  #createShapes() {
    const right = this.#element.clientWidth - MARGIN.right;
    const countTicks = computeCountTicks(this.points[findPeakIndex(this.points)][1]);
    this.width = right - MARGIN.left;
    this.bottom = this.#element.clientHeight - MARGIN.bottom;
    this.countMax = countTicks.at(-1)[0];
    return [
      ...countTicks.flatMap(([count, label]) => [
        createSvgElement("path", {
          class: "grid",
          d: `M${MARGIN.left},${Math.round(this.getY(count)) + 0.5}H${right}`,
        }),
        createSvgElement("text", { x: MARGIN.left - 8, y: this.getY(count) + 4, "text-anchor": "end" }, label),
      ]),
      ...this.listTimeTicks(Math.max(this.width / LABEL_WIDTH, 2)).flatMap(([x, label]) => [
        createSvgElement("path", { class: "grid", d: `M${x},${this.bottom}v5` }),
        createSvgElement(
          "text",
          { x: Math.min(x, right - 2.5 * label.length), y: this.bottom + 19, "text-anchor": "middle" },
          label,
        ),
      ]),
      ...this.createMarks(),
      this.#cursor,
    ];
  }

  #getCursorIndex() {
    if (this.#cursorTime === null) return this.points.length - 1;
    return findMinIndex(this.points, ([time]) => Math.abs(time - this.#cursorTime));
  }

  #drawCursor() {
    const [element, tooltip, index] = [this.#element, this.#tooltip, this.#getCursorIndex()];
    const texts = this.points.length
      ? [formatCount(this.points[index][1], "user"), this.formatLabel(index)]
      : ["No history"];
    element.ariaValueMax = Math.max(this.points.length - 1, 0);
    element.ariaValueNow = Math.max(index, 0);
    element.ariaValueText = texts.join(", ");
    tooltip.hidden = this.#cursorTime === null || !this.#cursor.isConnected;
    this.#cursor.replaceChildren();
    if (tooltip.hidden) return;
    const x = this.getX(index);
    this.#cursor.append(
      createSvgElement("path", { class: "cursor", d: `M${x},${MARGIN.top}V${this.bottom}` }),
      this.createDot(index, "dot"),
    );
    texts.forEach((text, index) => setText(tooltip.children[index], text));
    const fitsRight = x + TOOLTIP_GAP + tooltip.offsetWidth < element.clientWidth;
    tooltip.style.left = `${fitsRight ? x + TOOLTIP_GAP : Math.max(x - TOOLTIP_GAP - tooltip.offsetWidth, 0)}px`;
  }

  #moveCursor(index) {
    this.#cursorTime = this.points[Math.min(Math.max(index, 0), this.points.length - 1)]?.[0] ?? null;
    this.#drawCursor();
  }

  #hideCursor() {
    this.#cursorTime = null;
    this.#drawCursor();
  }

  #handlePointer(event) {
    const x = event.clientX - this.#element.getBoundingClientRect().left;
    this.#moveCursor(findMinIndex(this.points, (_, index) => Math.abs(this.getX(index) - x)));
  }

  #handleKey(event) {
    const [index, pageSize] = [this.#getCursorIndex(), Math.ceil(this.points.length / 10)];
    const targetIndex = {
      ArrowLeft: index - 1,
      ArrowDown: index - 1,
      ArrowRight: index + 1,
      ArrowUp: index + 1,
      PageDown: index - pageSize,
      PageUp: index + pageSize,
      Home: 0,
      End: this.points.length - 1,
      p: findPeakIndex(this.points),
      P: findPeakIndex(this.points),
    }[event.key];
    if (event.key === "Escape") this.#hideCursor();
    if (targetIndex === undefined || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    this.#moveCursor(targetIndex);
  }
}

export class LineChart extends Chart {
  #getTimeRange() {
    const end = this.points.at(-1)[0];
    return [Math.min(this.points[0][0], end - SPAN_SECONDS_MIN), end];
  }

  #scaleTime(time) {
    const [start, end] = this.#getTimeRange();
    return MARGIN.left + ((time - start) / (end - start)) * this.width;
  }

  getX(index) {
    return this.#scaleTime(this.points[index][0]);
  }

  formatLabel(index) {
    return formatTime(this.points[index][0]);
  }

  listTimeTicks(tickCountMax) {
    return computeTimeTicks(...this.#getTimeRange(), tickCountMax).map(([time, label]) => [
      this.#scaleTime(time),
      label,
    ]);
  }

  createMarks() {
    const line = `M${this.points.map(([, count], index) => `${this.getX(index).toFixed(1)},${this.getY(count).toFixed(1)}`).join("L")}`;
    const peakIndex = findPeakIndex(this.points);
    return [
      createSvgElement("path", { class: "area", d: `${line}V${this.bottom}H${this.getX(0)}Z` }),
      createSvgElement("path", { class: "line", d: line }),
      this.createDot(this.points.length - 1, "dot"),
      ...(this.points[peakIndex][1] ? [this.createDot(peakIndex, "peak")] : []),
    ];
  }
}

// One bar for each calendar period of `unit`. The last period is unfinished.
export class BarChart extends Chart {
  unit = "day";

  getX(index) {
    return MARGIN.left + ((index + 0.5) / this.points.length) * this.width;
  }

  formatLabel(index) {
    return formatPeriod(this.unit, this.points[index][0]) + (index === this.points.length - 1 ? ", so far" : "");
  }

  listTimeTicks(tickCountMax) {
    const stride = Math.ceil(this.points.length / tickCountMax);
    const style = this.unit === "month" ? { month: "short", year: "numeric" } : { day: "numeric", month: "short" };
    return this.points.flatMap(([time], index) =>
      (this.points.length - 1 - index) % stride ? [] : [[this.getX(index), formatDate(time, style)]],
    );
  }

  createMarks() {
    const width = Math.min((0.76 * this.width) / this.points.length, BAR_WIDTH_MAX);
    return this.points.map(([, count], index) => {
      const [x, y] = [this.getX(index) - width / 2, this.getY(count)];
      const className = index === this.points.length - 1 ? "column unfinished" : "column";
      return createSvgElement("rect", {
        class: className,
        x,
        y,
        width,
        height: this.bottom - y,
        rx: Math.min(width / 4, 3),
      });
    });
  }
}
