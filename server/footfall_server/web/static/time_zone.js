// The time zone of all times and calendar periods: the `tz` parameter, or else the browser's.

import { createElement, getElement } from "./dom.js";
import { addStateListener, getParameter, setParameters } from "./view_state.js";

const BROWSER_ZONE = new Intl.DateTimeFormat().resolvedOptions().timeZone ?? "UTC";

const select = getElement("time-zone");
let timeZone;

export const getTimeZone = () => timeZone;

function updateTimeZone() {
  timeZone = getParameter("tz") ?? BROWSER_ZONE;
  try {
    new Intl.DateTimeFormat("en", { timeZone });
  } catch {
    timeZone = BROWSER_ZONE;
  }
  if (!Iterator.from(select.options).some(({ value }) => value === timeZone)) {
    select.prepend(createElement("option", {}, timeZone));
  }
  select.value = timeZone;
}

select.append(
  ...[...new Set(["UTC", ...Intl.supportedValuesOf("timeZone")])].map((name) => createElement("option", {}, name)),
);
select.addEventListener("change", () => setParameters({ tz: select.value }));
addStateListener(updateTimeZone); // before the listeners of the modules that import this one
updateTimeZone();
