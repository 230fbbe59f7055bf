// The model's curves, and the error of transferring each landmark.

const MAX_PLOTTED_LANDMARKS = 40;

function showCurves() {
  if (!data.charts.length) return;
  revealSection("curves");
  getElement("curve-definitions").hidden = !data.charts.some(
    ({ title }) => title === "Specificity",
  );
  getElement("fitted-curves").hidden = !data.isFitted;
  getElement("own-modes").hidden = !data.hasOwnModes;
  // Every container must be in the grid before the first plot measures its own.
  const containers = data.charts.map(({ title }) => {
    const container = createElement("div", [], { className: "plot" });
    getElement("charts").append(createElement("div", [createElement("h3", title), container]));
    return container;
  });
  data.charts.forEach(({ title, x, y, values }, index) => {
    const trace = {
      x0: 1,
      dx: 1,
      y: values,
      mode: values.length <= 40 ? "lines+markers" : "lines",
      hoverinfo: "x+y",
      line: { color: data.colours.palette[0], width: 1.8 },
      marker: { size: 5 },
    };
    const xAxis = { label: x, ...(values.length < 6 && { dtick: 1 }) };
    const yAxis = {
      label: y,
      ...(title === "Compactness" && { range: [0, 104], hoverformat: ".1f" }),
    };
    drawPlot(containers[index], title, [trace], xAxis, yAxis);
  });
}

function showLandmarks() {
  const errors = data.landmarkErrors
    .filter(([, error]) => error !== null)
    .sort((a, b) => a[1] - b[1]);
  if (!errors.length && !data.landmarkNotes.length) return;
  revealSection("landmarks");
  getElement("landmark-notes").append(data.landmarkNotes.join("\n"));
  getElement("landmark-errors").hidden = !errors.length;
  if (!errors.length) return;
  const plotted = errors.slice(-MAX_PLOTTED_LANDMARKS),
    container = getElement("landmark-plot");
  if (plotted.length < errors.length)
    container.nextElementSibling.prepend(
      `The ${plotted.length} largest of ${errors.length} errors. `,
    );
  container.style.height = `${90 + 16 * plotted.length}px`;
  const trace = {
    type: "bar",
    orientation: "h",
    x: plotted.map(([, error]) => error),
    y: plotted.map(([name]) => escapeHtml(name)),
    marker: { color: data.colours.palette[0] },
    hoverinfo: "x+y",
  };
  const x = { label: `Leave-one-out error (${LENGTH_UNIT})`, hoverformat: ".3r" },
    y = { label: "", type: "category", dtick: 1 };
  drawPlot(container, "Landmark errors", [trace], x, y);
}
