// Elements and text. User text enters the page only as text nodes, or through escapeHtml.
"use strict";

const getElement = (id) => document.getElementById(id);

function createElement(tag, children = [], properties = {}) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...[children].flat());
  return node;
}

const createButton = (label, onclick, properties = {}) =>
  createElement("button", label, { type: "button", onclick, ...properties });

const createRow = (cells, properties = {}) =>
  createElement(
    "tr",
    cells.map((cell) => createElement("td", cell)),
    properties,
  );

const createHeaderRow = (labels) =>
  createElement(
    "tr",
    labels.map((label) => createElement("th", label, { scope: "col" })),
  );

const createKeyValueRows = (pairs) =>
  pairs.map(([name, text]) =>
    createElement("tr", [createElement("th", name, { scope: "row" }), createElement("td", text)]),
  );

/** Fill `select` with `labels`. An option's value is its index. */
function fillOptions(select, labels) {
  select.replaceChildren(
    ...labels.map((label, value) => createElement("option", label, { value })),
  );
}

/** Reveal the section `id`, and return it. A section stays hidden unless the model has its data. */
const revealSection = (id) => Object.assign(getElement(id), { hidden: false });

const escapeHtml = (text) =>
  text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

const capitalize = (text) => text[0].toUpperCase() + text.slice(1);

const makeRange = (count) => Array.from({ length: count }, (_, index) => index);

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

const formatCount = (count) => count.toLocaleString("en");

const formatPercent = (fraction) =>
  fraction > 0 && fraction < 0.0005 ? "<0.1%" : `${(100 * fraction).toFixed(1)}%`;

/** Return `value` with at least `digitCount` significant digits, or "" if it is missing. */
function formatNumber(value, digitCount = 3) {
  if (!Number.isFinite(value)) return "";
  const size = Math.abs(value);
  let text = size.toPrecision(digitCount);
  if (!size || text.includes("e+")) text = formatCount(Math.round(size));
  else if (size < 1e-4) text = size.toExponential(digitCount - 1);
  return (value < 0 ? "\u2212" : "") + text;
}

const formatSigned = (value, digitCount) =>
  (value > 0 ? "+" : "") + formatNumber(value, digitCount);

/** Return a number of standard deviations, with its sign and one decimal. */
function formatScore(score) {
  const text = Math.abs(score).toFixed(1);
  return (text === "0.0" ? "" : score > 0 ? "+" : "\u2212") + text;
}

/** Return the name, without a suffix, of a download that shows `description`. */
function makeFileName(description) {
  const clean = (text) =>
    text
      .match(/[\p{L}\p{N}]+/gu)
      ?.join("_")
      .slice(0, 60) ?? "report";
  return `${clean(document.title)}_${clean(description)}`;
}

/** Return a function that schedules `callback`, at most once per animation frame. */
function throttleToFrame(callback) {
  let isScheduled = false;
  return () => {
    if (!isScheduled)
      requestAnimationFrame(() => {
        isScheduled = false;
        callback();
      });
    isScheduled = true;
  };
}

/** Return a function that calls `callback` once calls have stopped for `milliseconds`. */
function debounce(callback, milliseconds) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(callback, milliseconds);
  };
}
