// Colour scales and their legends. A scale always covers the full range of its values.

const TEXT_COLOUR = "#1f2933";
const SUSPECT_COLOUR = "#a92c28";
const FIT_COLOUR = "#1d5fa8";
// Lines and dots have no shading, so a pale colour would vanish against the page.
const [DIVERGING_COLOURS, SEQUENTIAL_COLOURS, NO_VALUE_COLOUR] = HAS_FACES
  ? [data.colours.diverging, ["#f1ede4", "#f5cd76", "#ec8a3a", "#bd3630", "#5c1233"], "#8f969c"]
  : [["#1e88e5", "#39424c", "#f0402f"], ["#39424c", "#c2357a", "#f59a1e"], "#bcc2c8"];
const FONT_FAMILY = getComputedStyle(document.body).fontFamily;

const parseColour = (hex) => [1, 3, 5].map((start) => parseInt(hex.slice(start, start + 2), 16));

/** A scale from −`limit` to `limit`. `noValueLabel` explains the colour of NaN. */
const makeDivergingScale = (limit, title, noValueLabel) => ({
  colours: DIVERGING_COLOURS,
  low: -(limit || 1),
  high: limit || 1,
  title,
  noValueLabel,
});

/** A scale from 0 to `limit`. */
const makeSequentialScale = (limit, title, noValueLabel) => ({
  colours: SEQUENTIAL_COLOURS,
  low: 0,
  high: limit || 1,
  title,
  noValueLabel,
});

/** Return three bytes for each of `values`. */
function mapColours(values, { colours, low, high }) {
  const stops = colours.map(parseColour),
    noValue = parseColour(NO_VALUE_COLOUR),
    bytes = new Uint8Array(3 * values.length);
  values.forEach((value, index) => {
    if (Number.isNaN(value)) return bytes.set(noValue, 3 * index);
    const position = clamp((value - low) / (high - low), 0, 1) * (stops.length - 1),
      stop = Math.min(Math.floor(position), stops.length - 2);
    for (let channel = 0; channel < 3; channel++) {
      const [start, end] = [stops[stop][channel], stops[stop + 1][channel]];
      bytes[3 * index + channel] = start + (position - stop) * (end - start);
    }
  });
  return bytes;
}

function fillColour(hex, count) {
  const colour = parseColour(hex);
  return Uint8Array.from({ length: 3 * count }, (_, i) => colour[i % 3]);
}

const formatTicks = ({ low, high }) =>
  [low, (low + high) / 2, high].map((value) => (low < 0 ? formatSigned : formatNumber)(value));

/** Return the entries of a scene's legend apart from its colour bar, as [symbol, colour, label]. */
const listLegendKeys = ({ scale, keys = [] }) => [
  ...(scale?.noValueLabel ? [["■", NO_VALUE_COLOUR, scale.noValueLabel]] : []),
  ...keys,
];

/** Return the elements of the legend of `scene`. */
function createLegend(scene) {
  const keys = listLegendKeys(scene).map(([symbol, colour, label]) =>
    createElement("span", [createElement("b", symbol, { style: `color: ${colour}` }), ` ${label}`]),
  );
  const elements = [createElement("div", keys, { className: "keys" })];
  if (!scene.scale) return elements;
  const { colours, title } = scene.scale,
    style = `background: linear-gradient(to right, ${colours})`,
    ticks = formatTicks(scene.scale).map((text) => createElement("span", text));
  return [
    createElement("div", title, { className: "scale-title" }),
    createElement("div", [], { className: "colour-bar", style }),
    createElement("div", ticks, { className: "ticks" }),
    ...elements,
  ];
}

/** Draw the title and the legend of `scene` below `top`, and return their height in pixels. */
function paintLegend(context, scene, top, width) {
  let y = top;
  const writeLine = (text, colour = TEXT_COLOUR) => {
    Object.assign(context, { fillStyle: colour, textAlign: "center" });
    context.fillText(text, width / 2, (y += 18), width - 16);
  };
  context.font = `13px ${FONT_FAMILY}`;
  writeLine(scene.title);
  if (scene.scale) {
    const { colours, title } = scene.scale,
      [left, right] = [width / 2 - 130, width / 2 + 130],
      gradient = context.createLinearGradient(left, 0, right, 0);
    title.split("; ").forEach((clause) => writeLine(clause));
    colours.forEach((colour, i) => gradient.addColorStop(i / (colours.length - 1), colour));
    context.fillStyle = gradient;
    context.fillRect(left, y + 8, right - left, 10);
    context.fillStyle = TEXT_COLOUR;
    y += 34;
    formatTicks(scene.scale).forEach((text, i) => context.fillText(text, left + 130 * i, y));
  }
  for (const [symbol, colour, label] of listLegendKeys(scene))
    writeLine(`${symbol} ${label}`, colour);
  return y + 10 - top;
}
