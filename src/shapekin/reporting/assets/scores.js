// The subjects' scores: two modes against each other, and one against a covariate.

function showScores() {
  const scoredCount = countRows(data.scores),
    modeCount = data.modes.varianceFractions.length;
  if (!scoredCount || data.isPosterior) return;
  revealSection("scores");
  const [xSelect, ySelect, covariateSelect] = ["score-x", "score-y", "score-colour"].map(
      getElement,
    ),
    scores = makeRange(scoredCount).map((mode) => decodeRow(data.scores, mode)),
    labels = scores.map(
      (_, k) => `Mode ${k + 1} (${formatPercent(data.modes.varianceFractions[k])})`,
    ),
    getCovariate = attachCovariateSelect(covariateSelect),
    hasTwoModes = scoredCount > 1;
  fillOptions(xSelect, labels);
  fillOptions(ySelect, labels);
  ySelect.value = Number(hasTwoModes);
  ySelect.parentNode.hidden = xSelect.parentNode.hidden = !hasTwoModes;
  getElement("score-plot").hidden = !hasTwoModes;
  getElement("covariate-plot").hidden = hasTwoModes && !data.colourings.length;
  if (scoredCount < modeCount)
    getElement("score-note").append(
      `The page holds ${scoredCount} of the ${modeCount} modes' scores.`,
    );
  let modes = [0, 1].slice(0, scoredCount);

  function describeSubject(rank) {
    const texts = modes.map((mode) => `mode ${mode + 1} at ${formatScore(scores[mode][rank])} SD`);
    return [...texts, ...describeCovariate(getCovariate(), rank)].join(", ");
  }

  const [scorePlot, covariatePlot] = ["score-plot", "covariate-plot"].map(
    (id) => new SubjectPlot(getElement(id), describeSubject),
  );
  const updateReadout = attachSelectionReadout(getElement("score-readout"), describeSubject);

  function updatePlots() {
    const [x, y] = modes.map((mode) => ({
      label: `${labels[mode]}, SD`,
      values: scores[mode],
      zeroline: true,
      zerolinecolor: "#c5ccd3",
    }));
    const name = `Scores of mode ${modes[0] + 1}`;
    if (y) scorePlot.showValues(`${name} and mode ${modes[1] + 1}`, x, y, getCovariate());
    if (!covariatePlot.container.hidden) covariatePlot.showByCovariate(name, x, getCovariate());
    updateReadout();
  }

  [xSelect, ySelect].forEach((select, axis) => {
    select.onchange = () => {
      const mode = Number(select.value);
      // Choosing the other axis's mode swaps the axes, so that no mode is plotted against itself.
      modes = mode === modes[1 - axis] ? modes.toReversed() : modes.with(axis, mode);
      [xSelect.value, ySelect.value] = modes;
      updatePlots();
    };
  });
  covariateSelect.onchange = updatePlots;
  updatePlots();
}
