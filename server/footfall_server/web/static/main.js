// The connection state of the page: live, locked or offline.

import { UNREACHABLE, hasToken, storeToken } from "./api.js";
import "./counter.js";
import "./counter_list.js";
import { getElement, setMessage, setText } from "./dom.js";
import { formatTime } from "./format.js";
import { Panel } from "./panel.js";
import { renderServer } from "./server.js";

const STATE_LABELS = { live: "Live", locked: "Locked", offline: "Offline" };
const STORAGE_WARNING = "Storage is failing, so writes are refused. The server's log has the cause.";

let lastInfo, lastResponseTime;

function setConnectionState(state, warning = "") {
  document.body.dataset.connection = state;
  setText(getElement("connection"), STATE_LABELS[state]);
  setMessage(getElement("banner"), warning);
  getElement("sign-in").hidden = state !== "locked";
  getElement("dashboard").hidden = state === "locked" || !lastInfo;
}

const panel = new Panel(document.body, {
  getUrl: () => document.body.dataset.connection !== "locked" && "api/info",
  render(info) {
    if (info === lastInfo) return;
    [lastInfo, lastResponseTime] = [info, Date.now() / 1000];
    renderServer(info);
    setConnectionState("live", info.storage === "failing" ? STORAGE_WARNING : "");
  },
  handleError(error) {
    if (error.code !== "unauthorized") {
      const cause = error.code === UNREACHABLE ? error.message : `${error.message}.`;
      const age = lastInfo ? ` These numbers are from ${formatTime(lastResponseTime)}.` : "";
      setConnectionState("offline", `${cause}${age} This page keeps trying.`);
    } else {
      setConnectionState("locked");
      getElement("token-error").hidden = !hasToken();
      getElement("token").focus();
      panel.update();
    }
  },
});

getElement("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  storeToken(getElement("token").value.trim());
  location.reload(); // discards what another token has loaded
});
