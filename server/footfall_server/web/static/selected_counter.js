// The last result of `view/counter`, which tells the other panels what to show.

import { Panel } from "./panel.js";
import { buildViewUrl, getParameter } from "./view_state.js";

const panels = new Map();
let selectedCounter = null;

// Returns null until the counter that the URL names has been loaded.
export const getSelectedCounter = () =>
  selectedCounter?.info.name === getParameter("counter") ? selectedCounter : null;

export function setSelectedCounter(counter) {
  selectedCounter = counter;
  for (const [element, panel] of panels) {
    element.hidden = !counter?.panels.includes(element.dataset.view);
    panel.update();
  }
}

// A panel of the view in `element`'s `data-view`. `getExtraParameters` returns null while there is nothing to fetch.
export function createCounterPanel(element, parameterNames, render, getExtraParameters = () => ({})) {
  const { view } = element.dataset;
  function getUrl() {
    const extraParameters = getSelectedCounter()?.panels.includes(view) && getExtraParameters();
    return extraParameters && buildViewUrl(view, ["counter", ...parameterNames], extraParameters);
  }
  const panel = new Panel(element, { getUrl, render: (result) => render(result, getSelectedCounter()) });
  panels.set(element, panel);
  return panel;
}
