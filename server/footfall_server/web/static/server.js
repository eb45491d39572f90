// The server's own metrics.

import { getElement, setText } from "./dom.js";
import { formatBytes, formatNumber, formatRefusals, formatRoundedDuration } from "./format.js";

const STORAGE_LABELS = { memory: "in memory", disk: "on disk", failing: "storage failing", cluster: "cluster node" };
const RATE_WINDOW_SECONDS = 10;
const MEMORY_WARNING_FRACTION = 0.9;

let samples = [];

function computeEventRate(info) {
  samples = [
    ...samples.filter(({ uptime }) => uptime < info.uptime && uptime > info.uptime - RATE_WINDOW_SECONDS),
    info,
  ];
  const [oldest] = samples;
  if (oldest === info || oldest.accepted > info.accepted) return null;
  const rate = (info.accepted - oldest.accepted) / (info.uptime - oldest.uptime);
  return rate < 10 ? Math.round(rate * 10) / 10 : Math.round(rate);
}

export function renderServer(info) {
  const memoryFraction = info.memory_bytes / info.memory_bytes_max;
  const texts = {
    about: `${info.version} · ${STORAGE_LABELS[info.storage]}`,
    rate: formatNumber(computeEventRate(info)),
    accepted: `${formatNumber(info.accepted)} accepted`,
    connections: formatNumber(info.connections),
    uptime: `up for ${formatRoundedDuration(info.uptime)}`,
    memory: formatBytes(info.memory_bytes),
    "memory-cap": `of ${formatBytes(info.memory_bytes_max)}`,
    refused: formatNumber(Object.values(info.refused).reduce((sum, count) => sum + count, 0)),
    refusals: formatRefusals(info.refused) || "nothing since the start",
  };
  for (const [id, text] of Object.entries(texts)) setText(getElement(id), text);
  getElement("memory-bar").style.setProperty("--fraction", memoryFraction);
  getElement("memory-bar").classList.toggle("error", memoryFraction > MEMORY_WARNING_FRACTION);
  getElement("empty").hidden = info.counters > 0;
  getElement("browser").hidden = info.counters === 0;
}
