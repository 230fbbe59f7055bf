// The tests: a table of each term's contrasts, and the map of one.

const CORRECTIONS = { p_corrected: "the maximum statistic", p_fdr: "false discovery rate" };

const isSignificant = (code) => decodePValue(code) <= data.significanceLevel;

const countSignificant = (codes) => codes.filter(isSignificant).length;

const formatRange = ({ values, isOmnibus }) =>
  isOmnibus
    ? `F up to ${formatNumber(findMaxMagnitude(values))}`
    : findExtremes(values)
        .map((value) => formatSigned(value))
        .join(" to ");

/** Return the map of `contrast`, at the points that are significant by `correction`, if given. */
function makeContrastScene({ by, unit, limit }, contrast, correction) {
  const { name, legend, values, pValues, isOmnibus } = contrast,
    shown = values.map((value, point) =>
      !correction || isSignificant(pValues[correction][point]) ? value : NaN,
    );
  const noValueLabels = [
    correction &&
      `not significant at ${100 * data.significanceLevel}% by ${CORRECTIONS[correction]}`,
    values.some(Number.isNaN) && "not tested",
  ];
  const noValueLabel = noValueLabels.filter(Boolean).join(", or "),
    scale = isOmnibus
      ? makeSequentialScale(findMaxMagnitude(values), legend, noValueLabel)
      : makeDivergingScale(limit, capitalize(legend), noValueLabel);

  function describeVertex(vertex) {
    const point = findNearestPoint(vertex),
      [corrected, fdr] = [pValues.p_corrected, pValues.p_fdr].map((p) => decodePValue(p[point]));
    if (Number.isNaN(values[point])) return `${describePoint(point)}: not tested`;
    const value = isOmnibus
      ? `F = ${formatNumber(values[point])}`
      : `${formatSigned(values[point])} ${unit}`;
    return `${describePoint(point)}: ${value}; corrected p ≤ ${corrected}, FDR ≤ ${fdr}`;
  }

  return {
    title: `${data.isExploratory ? "Exploratory map" : "Map"} of ${by}: ${name}`,
    layers: [makeMapLayer(data.mesh.vertices, interpolateMap(shown), scale, describeVertex)],
    scale,
  };
}

function describeContrast({ unit }, contrast, correction) {
  const { values, pValues, isOmnibus } = contrast,
    testedCount = formatCount(values.filter(Number.isFinite).length),
    key = correction || "p_corrected",
    count = countSignificant(pValues[key]);
  return (
    (isOmnibus ? "" : `This map spans ${formatRange(contrast)} ${unit}. `) +
    `${count ? formatCount(count) : "None"} of ${testedCount} points ` +
    `${count > 1 ? "are" : "is"} significant by ${CORRECTIONS[key]}.`
  );
}

function showGroups() {
  if (!data.comparisons.length) return;
  revealSection("groups");
  getElement("exploratory").hidden = !data.isExploratory;
  const [termSelect, contrastSelect, thresholdSelect] = ["term", "contrast", "threshold"].map(
      getElement,
    ),
    viewer = new Viewer(getElement("group-viewer")),
    table = getElement("contrast-table");
  // The contrasts of a term share a scale, so that their colours can be compared.
  const comparisons = data.comparisons.map((comparison) => {
    const contrasts = comparison.contrasts.map((map) => ({
        ...map,
        values: decodeRow(map.values),
      })),
      peaks = contrasts.map(({ values, isOmnibus }) => (isOmnibus ? 0 : findMaxMagnitude(values)));
    return { ...comparison, contrasts, limit: Math.max(...peaks) };
  });

  function showContrast() {
    const comparison = comparisons[termSelect.value],
      contrast = comparison.contrasts[contrastSelect.value];
    viewer.showScene(makeContrastScene(comparison, contrast, thresholdSelect.value));
    getElement("map-status").textContent = describeContrast(
      comparison,
      contrast,
      thresholdSelect.value,
    );
    [...table.tBodies[0].rows].forEach((row, index) =>
      row.classList.toggle("selected", index === contrastSelect.selectedIndex),
    );
  }

  function showTerm() {
    const { contrasts, summary, unit, initialIndex, partIndex } = comparisons[termSelect.value],
      counts = contrasts.map(({ pValues }) => countSignificant(pValues.p_corrected));
    const rows = contrasts.map((contrast, index) => {
      const { name, pValue } = contrast,
        cells = [name, pValue.text, formatCount(counts[index]), formatRange(contrast)];
      const onclick = () => {
        contrastSelect.value = index;
        showContrast();
      };
      return createRow(cells, { onclick, className: pValue.isSignificant ? "significant" : "" });
    });
    const labels = ["Contrast", "p", "Significant points", `Range (${unit})`];
    table.tHead.replaceChildren(createHeaderRow(labels));
    table.tBodies[0].replaceChildren(...rows);
    getElement("contrast-note").hidden = contrasts.length < 2;
    fillOptions(
      contrastSelect,
      contrasts.map(({ name }) => name),
    );
    contrastSelect.value = initialIndex;
    if (partIndex !== null) viewer.partSelect.value = partIndex + 1;
    getElement("comparison-summary").replaceChildren(...createKeyValueRows(summary));
    showContrast();
  }

  fillOptions(
    termSelect,
    comparisons.map(({ by }) => by),
  );
  termSelect.onchange = showTerm;
  contrastSelect.onchange = thresholdSelect.onchange = showContrast;
  showTerm();
}
