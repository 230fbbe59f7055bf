// The measurements: the cohort's percentiles, and each subject's value against a covariate.

const MEASUREMENT_DIGITS = 4;

const formatMeasurement = ({ values, unit }, rank) =>
  Number.isNaN(values[rank])
    ? "undefined"
    : `${formatNumber(values[rank], MEASUREMENT_DIGITS)} ${unit}`;

function showMeasurements() {
  if (!data.measurements) return;
  revealSection("measurements");
  const { columns, levels, notes } = data.measurements,
    [columnSelect, covariateSelect] = ["measurement", "measurement-covariate"].map(getElement),
    getCovariate = attachCovariateSelect(covariateSelect),
    table = getElement("measurement-table");
  const describeSubject = (rank) => {
    const column = columns[columnSelect.value],
      text = `${column.name} ${formatMeasurement(column, rank)}`;
    return [text, ...describeCovariate(getCovariate(), rank)].join(", ");
  };
  fillOptions(
    columnSelect,
    columns.map(({ name }) => name),
  );
  const plot = new SubjectPlot(getElement("measurement-plot"), describeSubject),
    updateReadout = attachSelectionReadout(getElement("measurement-readout"), describeSubject);

  function updatePlot() {
    const { name, unit, values } = columns[columnSelect.value];
    plot.showByCovariate(name, { label: `${name} (${unit})`, values }, getCovariate());
    updateReadout();
    rows.forEach((row, index) =>
      row.classList.toggle("selected", index === columnSelect.selectedIndex),
    );
  }

  const rows = columns.map(({ name, unit, percentiles }, index) => {
    const cells = percentiles.map((value) => formatNumber(value, MEASUREMENT_DIGITS));
    const onclick = () => {
      columnSelect.value = index;
      updatePlot();
    };
    return createRow([`${name} (${unit})`, ...cells], { onclick });
  });
  table.tHead.append(createHeaderRow(["Percentile", ...levels.map(String)]));
  table.tBodies[0].append(...rows);
  getElement("measurement-notes").append(notes.join("\n"));
  columnSelect.onchange = covariateSelect.onchange = updatePlot;
  updatePlot();
}
