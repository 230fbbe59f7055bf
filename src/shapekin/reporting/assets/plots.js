// 2D plots, and those in which each marker is a subject.

function drawPlot(container, name, traces, x, y, layoutOverrides = {}) {
  const makeAxis = ({ label, ...rest }) => ({
    title: { text: escapeHtml(label), standoff: 8, font: { size: 12.5 } },
    automargin: true,
    showline: true,
    linecolor: "#9aa5b1",
    ticks: "outside",
    ticklen: 4,
    tickcolor: "#9aa5b1",
    gridcolor: "#eef0f3",
    zeroline: false,
    ...rest,
  });
  const layout = {
    margin: { l: 48, r: 12, t: 38, b: 42 },
    font: { family: FONT_FAMILY, size: 12, color: TEXT_COLOUR },
    showlegend: false,
    hovermode: "closest",
    dragmode: false, // a swipe scrolls the page, until the zoom button is pressed
    uirevision: name,
    xaxis: makeAxis(x),
    yaxis: makeAxis(y),
    ...layoutOverrides,
  };
  const config = {
    responsive: true,
    displaylogo: false,
    showTips: false,
    toImageButtonOptions: { format: "svg", filename: makeFileName(name) },
    modeBarButtons: [["zoom2d", "resetScale2d", "toImage"]],
  };
  // Plotly can loop forever if a call starts before the previous one has finished.
  const draw = () => Plotly.react(container, traces, layout, config);
  container.drawing = container.drawing?.then(draw) ?? draw();
}

// A plot keeps its size on the screen in print, where a viewBox lets the style sheet scale it.
addEventListener("beforeprint", () => {
  for (const svg of document.querySelectorAll(".main-svg"))
    svg.setAttribute("viewBox", `0 0 ${svg.getAttribute("width")} ${svg.getAttribute("height")}`);
});
addEventListener("afterprint", () => {
  for (const svg of document.querySelectorAll(".main-svg")) svg.removeAttribute("viewBox");
});

const ALL_RANKS = makeRange(data.ids.length);
const [MARKER_SIZE, MARKER_OPACITY] = ALL_RANKS.length > 500 ? [4, 0.55] : [9, 0.88];

/** Return an offset from −0.5 to 0.5 that separates the markers of a strip plot. */
const computeJitter = (rank) => ((0.5 + rank * 0.6180339887) % 1) - 0.5;

/** A scatter plot of the subjects. It marks the suspects and the selected subject, and a click or
 *  an arrow key selects one. */
class SubjectPlot {
  /** `describeSubject(rank)` returns the hover text after the id. */
  constructor(container, describeSubject) {
    Object.assign(this, { container, describeSubject });
    Object.assign(container, { tabIndex: 0, role: "application" });
    container.onkeydown = (event) => event.target === container && this.#handleKey(event);
    // Thousands of markers take long to draw, so a plot follows the selection only while in view.
    let isInView = false;
    const updateSelection = () => this.drawnRank !== selection.rank && this.#redraw();
    const scheduleUpdate = debounce(() => isInView && updateSelection(), 60);
    new IntersectionObserver((entries) => {
      isInView = entries.at(-1).isIntersecting;
      scheduleUpdate();
    }).observe(container);
    selection.addEventListener("change", scheduleUpdate);
    addEventListener("beforeprint", updateSelection);
  }

  /** `x` and `y` are axes with `values` by rank. Either may be without a `label`. */
  showValues(name, x, y, colouring, extraTraces = []) {
    const isFirst = !this.state;
    this.state = { name, x, y, colouring, extraTraces };
    this.container.ariaLabel = `${name}. The arrow keys select a subject; Enter shows it.`;
    this.#redraw();
    if (isFirst)
      this.container.on("plotly_click", ({ points: [point] }) => selectSubject(point.customdata));
  }

  /** Plot the axis `y` against the groups or the numbers of `covariate`, or as one strip. */
  showByCovariate(name, y, covariate) {
    if (covariate && !covariate.groups) {
      const x = { label: covariate.name, values: covariate.values };
      return this.showValues(`${name} by ${covariate.name}`, x, y);
    }
    const groups = covariate?.groups ?? ["All subjects"],
      indices = ALL_RANKS.map((rank) => (covariate ? groups.indexOf(covariate.values[rank]) : 0));
    const x = {
      label: covariate?.name ?? "",
      values: indices.map((index, rank) => (index < 0 ? null : index + 0.4 * computeJitter(rank))),
      tickvals: makeRange(groups.length),
      ticktext: groups.map(escapeHtml),
      range: [-0.6, groups.length - 0.4],
      showgrid: false,
    };
    const boxes = groups.map((_, index) => ({
      type: "box",
      x0: index,
      y: ALL_RANKS.filter((rank) => indices[rank] === index).map((rank) => y.values[rank]),
      width: 0.55,
      boxpoints: false,
      line: { width: 1, color: "#9aa5b1" },
      fillcolor: "rgba(0, 0, 0, 0)",
      hoverinfo: "skip",
      showlegend: false,
    }));
    const colouring = covariate && { ...covariate, isOnAxis: true };
    this.showValues(covariate ? `${name} by ${covariate.name}` : name, x, y, colouring, boxes);
  }

  #listPlottedRanks() {
    const { x, y } = this.state;
    return ALL_RANKS.filter((rank) => [x, y].every(({ values }) => Number.isFinite(values[rank])));
  }

  /** Step through the subjects in the order of the key's axis, so that each can be reached. */
  #handleKey(event) {
    if (event.key === "Enter") return focusSubjectShape();
    const { x, y } = this.state,
      steps = { ArrowLeft: [x, -1], ArrowRight: [x, 1], ArrowDown: [y, -1], ArrowUp: [y, 1] };
    if (!(event.key in steps) || event.altKey) return;
    event.preventDefault();
    const [{ values }, step] = steps[event.key],
      ranks = this.#listPlottedRanks().sort((a, b) => values[a] - values[b]);
    if (ranks.length)
      selectSubject(ranks[clamp(ranks.indexOf(selection.rank) + step, 0, ranks.length - 1)]);
  }

  #makeTrace(ranks, name, marker, properties) {
    const { x, y } = this.state;
    return {
      mode: "markers",
      name: escapeHtml(name),
      x: ranks.map((rank) => x.values[rank]),
      y: ranks.map((rank) => y.values[rank]),
      customdata: ranks,
      hovertext: ranks.map((rank) =>
        escapeHtml(`${data.ids[rank]}: ${this.describeSubject(rank)}`),
      ),
      hoverinfo: "text",
      marker: { size: MARKER_SIZE, opacity: MARKER_OPACITY, ...marker },
      ...properties,
    };
  }

  #makeColouredTraces(ranks) {
    const { colouring } = this.state,
      { palette, missing } = data.colours,
      noLegend = { showlegend: false };
    if (!colouring) return [this.#makeTrace(ranks, "subjects", { color: palette[0] }, noLegend)];
    const { name, groups, values, isOnAxis } = colouring,
      findRanks = (value) => ranks.filter((rank) => values[rank] === value),
      missingTrace = this.#makeTrace(findRanks(null), `no ${name}`, { color: missing });
    if (groups) {
      const makeGroupTrace = (group, i) =>
        this.#makeTrace(findRanks(group), group, { color: palette[i] }, isOnAxis && noLegend);
      return [...groups.map(makeGroupTrace), missingTrace];
    }
    const present = ranks.filter((rank) => values[rank] !== null),
      title = { text: escapeHtml(name), side: "right" };
    const marker = {
      color: present.map((rank) => values[rank]),
      colorscale: "Viridis",
      colorbar: { title, thickness: 10, len: 0.8, outlinewidth: 0 },
    };
    return [this.#makeTrace(present, name, marker, noLegend), missingTrace];
  }

  #redraw() {
    if (!this.state) return;
    this.drawnRank = selection.rank;
    const { name, x, y, colouring, extraTraces } = this.state,
      ranks = this.#listPlottedRanks();
    const makeRingTrace = (filter, name, symbol, color, size) => {
      const marker = { symbol, color, size: MARKER_SIZE + size, opacity: 1, line: { width: 2 } };
      return this.#makeTrace(ranks.filter(filter), name, marker, { hoverinfo: "skip" });
    };
    const traces = [
      ...extraTraces,
      ...this.#makeColouredTraces(ranks),
      makeRingTrace((rank) => data.reasons[rank], "suspect", "diamond-open", SUSPECT_COLOUR, 5),
      makeRingTrace((rank) => rank === selection.rank, "selected", "circle-open", "#111", 12),
    ];
    const legend = {
      orientation: "h",
      yref: "container",
      y: 0,
      yanchor: "bottom",
      title: { text: colouring?.groups && !colouring.isOnAxis ? escapeHtml(colouring.name) : "" },
      itemclick: false,
      itemdoubleclick: false,
    };
    const axes = [x, y].map(({ values, ...axis }) => axis);
    drawPlot(this.container, name, traces, ...axes, { showlegend: true, legend });
  }
}

/** Keep `element` describing the selected subject, and return the function that updates it. */
function attachSelectionReadout(element, describeSubject) {
  const text = createElement("span", [], { role: "status" });
  const updateText = () =>
    text.replaceChildren(createIdLabel(selection.rank), `: ${describeSubject(selection.rank)} `);
  element.append(text, createButton("Show its shape", focusSubjectShape));
  selection.addEventListener("change", updateText);
  return updateText;
}

/** Fill `select` with the covariates that the page holds, and return a getter of the chosen one. */
function attachCovariateSelect(select) {
  fillOptions(select, [...data.colourings.map(({ name }) => name), "none"]);
  select.parentNode.hidden = !data.colourings.length;
  return () => data.colourings[select.value];
}

/** Return a list with the text of the subject's value of `covariate`, or an empty list. */
function describeCovariate(covariate, rank) {
  const value = covariate?.values[rank] ?? null;
  if (value === null) return [];
  const formatValue = (number) => (String(number).length > 8 ? formatNumber(number, 4) : number);
  return [`${covariate.name} ${covariate.groups ? value : formatValue(value)}`];
}
