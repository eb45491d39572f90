// The searchable, paginated list of counters, each with its live number.

import { createElement, getElement, renderList, setMessage, setText } from "./dom.js";
import { formatDuration, formatNumber, pluralize } from "./format.js";
import { Panel } from "./panel.js";
import { addStateListener, buildCounterLink, buildViewUrl, getParameter, setParameters } from "./view_state.js";

const SCROLL_MARGIN_PIXELS = 60;

const [list, searchInput] = [getElement("counter-list"), getElement("find")];
let currentPage = { page: 1, page_count: 1 };
let shouldOpenFirstMatch = false;

function createRow() {
  const cells = ["text", "", "muted", "muted"].map((className) => createElement("span", { className }));
  return createElement("li", {}, createElement("a", {}, ...cells));
}

function updateRow({ firstChild: link }, { name, kind, window, number }) {
  const unit =
    kind === "events" ? pluralize(number, "key") : `${pluralize(number, "user")} in ${formatDuration(window)}`;
  const texts = [name, (kind === "sketch" && number ? "≈" : "") + formatNumber(number), kind, unit];
  texts.forEach((text, index) => setText(link.children[index], text));
  link.href = buildCounterLink(name);
}

function markSelectedRow() {
  for (const row of list.children) {
    const isSelected = row.dataset.id === getParameter("counter");
    // In a narrow viewport the list scrolls horizontally.
    if (isSelected && row.firstChild.ariaCurrent !== "true") list.scrollLeft = row.offsetLeft - SCROLL_MARGIN_PIXELS;
    row.firstChild.ariaCurrent = isSelected;
  }
}

function render(result) {
  const { total, page, page_count: pageCount, counters } = (currentPage = result);
  renderList(list, counters, { getId: ({ name }) => name, create: createRow, update: updateRow });
  markSelectedRow();
  getElement("find-form").hidden =
    total === counters.length && !searchInput.value && document.activeElement !== searchInput;
  getElement("pagination").hidden = pageCount === 1;
  getElement("previous-page").ariaDisabled = page === 1;
  getElement("next-page").ariaDisabled = page === pageCount;
  setText(getElement("page-number"), `${formatNumber(page)} of ${formatNumber(pageCount)}`);
  setMessage(getElement("no-match"), counters.length ? "" : "No counter matches.");
  if (counters.length && shouldOpenFirstMatch) location.assign(buildCounterLink(counters[0].name));
  else if (counters.length && !getParameter("counter")) setParameters({ counter: counters[0].name });
  shouldOpenFirstMatch = false;
}

const panel = new Panel(getElement("counters"), {
  getUrl: () => buildViewUrl("counters", ["find", "page"]),
  render,
  handleError: () => (shouldOpenFirstMatch = false),
});

function changePage(offset) {
  const page = Math.min(Math.max(currentPage.page + offset, 1), currentPage.page_count);
  setParameters({ page: page > 1 ? page : null });
}

function updateSearchInput() {
  if (document.activeElement !== searchInput) searchInput.value = getParameter("find") ?? "";
}

searchInput.addEventListener("input", () => setParameters({ find: searchInput.value, page: null }));
getElement("find-form").addEventListener("submit", (event) => {
  event.preventDefault();
  shouldOpenFirstMatch = true;
  panel.update();
});
getElement("previous-page").addEventListener("click", () => changePage(-1));
getElement("next-page").addEventListener("click", () => changePage(1));
addStateListener(updateSearchInput);
updateSearchInput();
