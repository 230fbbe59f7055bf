// The mean shape, with a slider for each mode.

const INITIAL_SLIDER_COUNT = 10;
const MAX_SCORE = 3;

function createSliderRow(mode) {
  const slider = createElement("input", [], {
    type: "range",
    min: -MAX_SCORE,
    max: MAX_SCORE,
    step: 0.1,
    value: 0,
    autocomplete: "off",
  });
  const cells = [
    createElement("span", `Mode ${mode + 1}`),
    createElement("small", formatPercent(data.modes.varianceFractions[mode])),
    slider,
    createElement("output", [], { ariaHidden: true }),
  ];
  return createElement("label", cells, { hidden: mode >= INITIAL_SLIDER_COUNT });
}

function showRemainingModes(rows) {
  const fractions = data.modes.varianceFractions,
    button = getElement("more-modes");
  function describeModesFrom(start) {
    const rest = fractions.slice(start),
      share = formatPercent(rest.reduce((sum, fraction) => sum + fraction, 0));
    if (!rest.length) return "";
    return `${rest.length} more ${rest.length > 1 ? "modes explain" : "mode explains"} ${share}`;
  }
  button.hidden = rows.length <= INITIAL_SLIDER_COUNT;
  getElement("mode-note").textContent = describeModesFrom(INITIAL_SLIDER_COUNT);
  button.onclick = () => {
    rows.forEach((row) => (row.hidden = false));
    button.hidden = true;
    const omitted = describeModesFrom(rows.length);
    getElement("mode-note").textContent = omitted && `${omitted}, and are not in this page`;
    rows[INITIAL_SLIDER_COUNT].control.focus();
  };
}

function showModes() {
  revealSection("modes");
  const rows = makeRange(countRows(data.modes.offsets)).map(createSliderRow),
    sliders = rows.map((row) => row.querySelector("input")),
    colourSelect = getElement("mode-colour"),
    viewer = new Viewer(getElement("mode-viewer"));
  // The frame and the colour scale hold still while one of the first three sliders moves.
  const extremeShapes = makeRange(Math.min(rows.length, 3)).flatMap((mode) =>
    [-MAX_SCORE, MAX_SCORE].map((score) =>
      computeInstanceVertices([...Array(mode).fill(0), score]),
    ),
  );
  const extremeLimits = extremeShapes.map(computeNormalDisplacements).map(findMaxMagnitude),
    spread = decodeRow(data.modes.spread);

  function mapDisplacement(vertices) {
    const values = computeNormalDisplacements(vertices),
      limit = Math.max(...extremeLimits, findMaxMagnitude(values)),
      title = `Red: further out than the mean, in ${LENGTH_UNIT}; blue: further in`;
    return {
      values,
      scale: makeDivergingScale(limit, title),
      describeVertex: (vertex) => `${formatSigned(values[vertex])} ${LENGTH_UNIT} from the mean`,
    };
  }

  function mapSpread() {
    const title = `Root mean square distance from the mean over all modes, in ${LENGTH_UNIT}`;
    return {
      values: interpolateMap(spread),
      scale: makeSequentialScale(findMaxMagnitude(spread), title),
      describeVertex(vertex) {
        const point = findNearestPoint(vertex);
        return `${describePoint(point)}: ${formatLength(spread[point])}`;
      },
    };
  }

  function updateScene() {
    const scores = sliders.map((slider) => slider.valueAsNumber),
      vertices = computeInstanceVertices(scores),
      mapValues = colourSelect.value === "spread" ? mapSpread : mapDisplacement,
      { values, scale, describeVertex } = mapValues(vertices),
      terms = scores.flatMap((score, mode) =>
        score ? `mode ${mode + 1} at ${score > 0 ? "plus" : "minus"} ${Math.abs(score)} SD` : [],
      );
    sliders.forEach((slider, mode) => (slider.nextSibling.value = formatScore(scores[mode])));
    viewer.showScene({
      title: capitalize(terms.join(", ") || "mean shape"),
      layers: [makeMapLayer(vertices, values, scale, describeVertex)],
      bounds: extremeShapes,
      scale: rows.length ? scale : null,
    });
  }

  getElement("sliders").append(...rows);
  getElement("mode-controls").hidden = !rows.length;
  getElement("sliders").oninput = colourSelect.onchange = throttleToFrame(updateScene);
  getElement("reset").onclick = () => {
    sliders.forEach((slider) => (slider.value = 0));
    updateScene();
  };
  if (data.isPosterior) colourSelect.value = "spread"; // the uncertainty of a prediction
  showRemainingModes(rows);
  updateScene();
}
