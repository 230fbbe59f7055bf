// The selected subject: its 3D view, the point that is followed, and its details.

const LANDMARK_KEYS = {
  given: ["●", MARKER_STYLES.given.fill, "given landmark"],
  transferred: ["◇", MARKER_STYLES.transferred.stroke, "transferred landmark"],
  misplaced: ["▲", MARKER_STYLES.misplaced.fill, "given, and probably misplaced"],
};

function focusSubjectShape() {
  getElement("subjects").scrollIntoView();
  getElement("subject-viewer").viewer.canvas.focus({ preventScroll: true });
}

/** Return the control point `index` that `input` asks for, or the `problem` with its value. */
function parseFollowedPoint({ value, valueAsNumber: point, validity }) {
  if (!value && !validity.badInput) return {};
  if (!Number.isInteger(point) || point < 0 || point >= POINT_COUNT)
    return { problem: `There is no such point. The points are 0 to ${POINT_COUNT - 1}.` };
  const { indices, nearest } = data.points,
    index = nearest[point];
  if (indices[index] === point) return { index };
  return {
    problem:
      `Point ${point} is not in this page, which holds ${formatCount(indices.length)} of the ` +
      `${formatCount(POINT_COUNT)} points to limit its size. The nearest that it holds is ` +
      `${indices[index]}.`,
  };
}

/** Return a sentence on the subject's input, or on why the page does not have it. */
function describeInput(shape) {
  const { inputs, offsets } = data.shapes;
  if (!shape)
    return (
      `The page holds the shapes of only the first ${formatCount(countRows(offsets))} ` +
      "subjects by severity."
    );
  if (shape.rank >= inputs.length)
    return (
      `Not shown: the page holds it for only the first ${inputs.length} subjects by severity. ` +
      "The fit is the mean surface, warped to this subject's points."
    );
  if (!shape.input) return "The model file has no input surface of this subject.";
  const { distances, faces, lines } = shape.input;
  return (
    `Its distance from the fit reaches ${formatLength(findMaxMagnitude(distances))}, with a ` +
    `median of ${formatNumber(computeMedian(distances), 2)}, over the ` +
    `${formatCount(distances.length)} of its points that are drawn.` +
    (faces.length || lines.length || !HAS_FACES ? "" : " The model file has no mesh of it.")
  );
}

function listSubjectDetails(rank, shape) {
  const { percentile, observed, missing_volume: missingVolume } = data.metrics,
    details = (data.reasons[rank] ?? []).map((reason) => ["Suspect", capitalize(reason)]);
  if (percentile?.[rank] >= 0)
    details.push(["Percentile", `${percentile[rank].toFixed(1)}, where 100 is most atypical`]);
  const deviations = [
    [shape?.getExtremes("deviation"), formatScore, "SD"],
    [shape?.getExtremes("deviation_distance"), (value) => formatSigned(value, 2), LENGTH_UNIT],
  ].flatMap(([extremes, format, unit]) =>
    extremes ? `${extremes.map(format).join(" to ")} ${unit}` : [],
  );
  if (deviations.length) details.push(["Deviation", deviations.join("; ")]);
  if (observed?.[rank] < 100) {
    const peak = shape?.getExtremes("uncertainty")?.[1];
    const text = `${(100 - observed[rank]).toFixed(1)}% of the points are predicted`;
    details.push([
      "Reconstruction",
      text + (peak ? `, with an uncertainty of up to ${formatLength(peak)}` : ""),
    ]);
  }
  if (missingVolume?.[rank] > 0)
    details.push(["Missing volume", `${formatLength(missingVolume[rank])}³`]);
  details.push(["Input", describeInput(shape)]);
  const landmarkError = data.metrics.landmark_error?.[rank];
  if (landmarkError >= 0)
    details.push(["Landmark error", `${formatLength(landmarkError)}, as predicted by the others`]);
  if (data.subjectNotes[rank]?.length) details.push(["Notes", data.subjectNotes[rank].join("; ")]);
  const measurements = (data.measurements?.columns ?? []).map(
    (column) => `${column.name}: ${formatMeasurement(column, rank)}`,
  );
  if (measurements.length) details.push(["Measurements", measurements.join("; ")]);
  return details;
}

class SubjectSection {
  #viewSelect = getElement("subject-view");
  #pointInput = getElement("point-index");
  #landmarkSelect = getElement("landmark-display");
  /** The view that the user chose last. Until then, each subject opens in its own best view. */
  #requestedView = null;
  #shape = null;

  constructor() {
    this.viewer = new Viewer(getElement("subject-viewer"), {
      onPick: (x, y) => this.#followNearestPoint(x, y),
      onPaint: () => this.#describeFollowedPoint(),
    });
    this.#landmarkSelect.parentNode.hidden = !data.shapes.landmarks;
    this.#pointInput.max = POINT_COUNT - 1;
    this.#pointInput.oninput = this.#landmarkSelect.onchange = () => this.#updateScene();
    this.#viewSelect.onchange = () => {
      this.#requestedView = this.#viewSelect.value;
      this.#updateScene();
    };
    getElement("reveal-point").onclick = () => {
      this.viewer.revealPosition(this.#followedPosition);
      this.viewer.canvas.focus({ preventScroll: true });
    };
    selection.addEventListener("change", () => this.#showSubject(selection.rank));
  }

  #showSubject(rank) {
    const shape = (this.#shape =
      rank < countRows(data.shapes.offsets) ? new SubjectShape(rank) : null);
    const views = Object.entries(SUBJECT_VIEWS).filter(([, v]) => shape && v.isAvailable(shape));
    this.#viewSelect.replaceChildren(
      ...views.map(([value, { label }]) => createElement("option", label, { value })),
    );
    const isAvailable = views.some(([key]) => key === this.#requestedView);
    this.#viewSelect.value = isAvailable ? this.#requestedView : shape?.chooseView();
    getElement("subject-id").replaceChildren(createIdLabel(rank));
    const details = createKeyValueRows(listSubjectDetails(rank, shape));
    details.slice(0, data.reasons[rank]?.length ?? 0).forEach((row) => (row.className = "suspect"));
    getElement("subject-details").replaceChildren(...details);
    const landmarkRows = (shape?.landmarks ?? []).map(({ name, source }) => [name, source]);
    getElement("subject-landmarks").replaceChildren(...createKeyValueRows(landmarkRows));
    getElement("subject-landmarks").parentNode.hidden = !landmarkRows.length;
    this.#updateScene();
  }

  /** The position of the followed point on the subject, if it can be drawn. */
  get #followedPosition() {
    const { index } = parseFollowedPoint(this.#pointInput);
    return index >= 0 ? this.#shape?.points.subarray(3 * index, 3 * index + 3) : undefined;
  }

  #updateScene() {
    const shape = this.#shape;
    if (!shape) return this.viewer.showScene({ title: data.ids[selection.rank], layers: [] });
    const view = SUBJECT_VIEWS[this.#viewSelect.value],
      scene = view.makeScene(shape),
      display = this.#landmarkSelect.value,
      landmarks = display === "hidden" ? [] : shape.landmarks,
      position = this.#followedPosition;
    const landmarkKeys = Object.entries(LANDMARK_KEYS).flatMap(([style, key]) =>
      landmarks.some((landmark) => landmark.style === style) ? [key] : [],
    );
    this.viewer.showScene({
      ...scene,
      title: `${shape.id}: ${view.label}`,
      markers: [
        ...landmarks.map((marker) => ({ ...marker, label: display === "named" && marker.name })),
        ...(position ? [{ position, style: "followed" }] : []),
      ],
      keys: [...(scene.keys ?? []), ...landmarkKeys],
      bounds: [...shape.listBounds(), ...landmarks.map((landmark) => landmark.position)],
    });
  }

  #followNearestPoint(x, y) {
    const { painting } = this.viewer,
      { index } = painting.findNearest(
        painting.projectPoints(this.#shape.points, data.points.parts),
        x,
        y,
      );
    if (index < 0) return;
    this.#pointInput.value = data.points.indices[index];
    this.#updateScene();
  }

  #describeFollowedPoint() {
    const { painting } = this.viewer,
      position = this.#followedPosition;
    let { problem: text = "" } = parseFollowedPoint(this.#pointInput),
      isVisible = true;
    if (position) {
      const [x, y] = painting.projectPoints(position),
        point = describePoint(this.#pointInput.valueAsNumber);
      isVisible = painting.isVisible(position);
      if (isVisible) text = `${point} is the black dot.`;
      else if (painting.isInside(x, y)) text = `${point} is behind the surface, at the ring.`;
      else text = `${point} is outside the view.`;
    }
    getElement("point-status").textContent = text;
    getElement("reveal-point").hidden = isVisible;
  }
}

function showSubjects() {
  revealSection("subjects");
  new SubjectList();
  new SubjectSection();
}
