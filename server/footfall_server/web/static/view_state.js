// The view's state is the URL fragment, so that a view can be bookmarked, shared and reloaded.

const GLOBAL_PARAMETERS = ["tz", "find", "page"]; // these outlast a change of counter

const getParameters = () => new URLSearchParams(location.hash.slice(1));

const buildQuery = (parameters) => new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));

const pickParameters = (names) => Object.fromEntries(names.map((name) => [name, getParameter(name)]));

export const getParameter = (name) => getParameters().get(name);

// Removes each parameter whose value in `changes` is null or empty.
export function setParameters(changes) {
  location.replace(`#${buildQuery({ ...Object.fromEntries(getParameters()), ...changes })}`);
}

export const buildCounterLink = (counter) => `#${buildQuery({ counter, ...pickParameters(GLOBAL_PARAMETERS) })}`;

export function buildViewUrl(view, parameterNames, extraParameters = {}) {
  return `view/${view}?${buildQuery({ ...pickParameters(parameterNames), ...extraParameters })}`;
}

export const addStateListener = (listener) => addEventListener("hashchange", listener);

// Returns the tag filter as [name, value] pairs. The server reports a malformed one.
export function getFilter() {
  try {
    const where = JSON.parse(getParameter("where")) ?? {};
    return Object.entries(where).flatMap(([name, values]) => [values].flat().map((value) => [name, String(value)]));
  } catch {
    return [];
  }
}

export function toggleFilter(name, value) {
  const filter = getFilter();
  const index = filter.findIndex((pair) => pair[0] === name && pair[1] === value);
  const pairs = index < 0 ? [...filter, [name, value]] : filter.toSpliced(index, 1);
  const entries = [...Map.groupBy(pairs, ([name]) => name)].map(([name, group]) => [
    name,
    group.map(([, value]) => value),
  ]);
  setParameters({ where: entries.length ? JSON.stringify(Object.fromEntries(entries)) : null });
}
