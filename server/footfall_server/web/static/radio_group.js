// Radio buttons that set one parameter of the view's state.

import { createElement, renderList } from "./dom.js";
import { getParameter, setParameters } from "./view_state.js";

// Returns the selected value: that of the parameter if it is among `values`, otherwise `defaultValue`.
export function getSelectedValue(name, values, defaultValue = values[0]) {
  return values.includes(getParameter(name)) ? getParameter(name) : defaultValue;
}

export function renderRadioGroup(group, name, values, defaultValue) {
  const selectedValue = getSelectedValue(name, values, defaultValue);
  group.hidden = values.length < 2;
  renderList(group, values, {
    getId: String,
    create(value) {
      const onchange = () => setParameters({ [name]: value });
      return createElement("label", {}, createElement("input", { type: "radio", name, onchange }), value);
    },
    update: (label, value) => (label.firstChild.checked = value === selectedValue),
  });
}
