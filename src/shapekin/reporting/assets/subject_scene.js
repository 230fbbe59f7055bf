// The views of one subject: its input, its fit, its deviation and its reconstruction.

const MEAN_SIZE = (() => {
  const { positions } = data.points;
  return Math.sqrt((3 * positions.reduce((sum, x) => sum + x * x, 0)) / positions.length);
})();

/** As fractions of MEAN_SIZE: the least range of the distance scale, so that a close fit is pale,
 *  and the distance beyond which the fit cannot stand in for the input. */
const [MIN_DISTANCE_RANGE, MAX_FAITHFUL_DISTANCE] = [0.03, 0.1];

const MIN_DEVIATION_RANGE = 4;

/** The embedded data of the subject `rank`. */
class SubjectShape {
  constructor(rank) {
    const { inputs, maps, landmarks } = data.shapes,
      input = inputs[rank];
    Object.assign(this, { rank, id: data.ids[rank] });
    this.vertices = computeSubjectVertices(rank);
    this.points = computeSubjectPoints(rank);
    this.input = input && {
      ...input,
      vertices: decodeRow(input.vertices),
      distances: decodeRow(input.distances),
    };
    /** At the control points. A map without any value is omitted. */
    this.maps = Object.fromEntries(
      Object.entries(maps)
        .map(([name, { values }]) => [name, decodeRow(values, rank)])
        .filter(([, values]) => values.some(Number.isFinite)),
    );
    this.landmarks = landmarks ? this.#listLandmarks(landmarks) : [];
  }

  #listLandmarks({ names, positions, isGiven, uncertainty, misplaced }) {
    const coordinates = decodeRow(positions, this.rank),
      radii = decodeRow(uncertainty, this.rank);
    return names.map((name, index) => {
      const error = misplaced.find(([rank, other]) => rank === this.rank && other === index)?.[2];
      let [style, source] = ["given", "given"];
      if (error !== undefined)
        [style, source] = ["misplaced", `given, but ${formatLength(error)} from the consensus`];
      else if (!isGiven[this.rank * names.length + index]) {
        const radius = radii[index] >= 0 ? `, within ${formatLength(radii[index])} (95%)` : "";
        [style, source] = ["transferred", `transferred${radius}`];
      }
      const position = coordinates.subarray(3 * index, 3 * index + 3);
      return { name, style, source, position, description: `${name}: ${source}` };
    });
  }

  /** Return the lowest and the highest value of the map `name` over all points, if it has any. */
  getExtremes(name) {
    const { lows, highs } = data.shapes.maps[name] ?? {};
    return Number.isFinite(lows?.[this.rank]) ? [lows[this.rank], highs[this.rank]] : null;
  }

  /** Return the vertex arrays that every view of this subject must fit.
   *  The mean is among them, so that sizes can be compared, unless it would dwarf the subject. */
  listBounds() {
    const own = [this.vertices, this.input?.vertices ?? new Float32Array()],
      isSmall = Math.max(...own.map(findMaxMagnitude)) < 0.7 * findMaxMagnitude(data.mesh.vertices);
    return isSmall ? own : [...own, data.mesh.vertices];
  }

  /** Return the key in SUBJECT_VIEWS that says most about this subject. */
  chooseView() {
    const { input, maps } = this,
      isMesh = input?.faces.length || input?.lines.length;
    if (isMesh && findMaxMagnitude(input.distances) > MAX_FAITHFUL_DISTANCE * MEAN_SIZE)
      return "overlay";
    if (maps.uncertainty) return "uncertainty";
    if (maps.deviation) return "deviation";
    return input && data.reasons[this.rank] ? "overlay" : "fit";
  }

  /** Return the fit, coloured by the map `name`. */
  makeMapScene(name, scale, describeControlPoint) {
    const { indices, nearest } = data.points,
      values = interpolateMap(Float32Array.from(nearest, (index) => this.maps[name][index]));
    const describeVertex = (vertex) => {
      const index = nearest[findNearestPoint(vertex)];
      return `${describePoint(indices[index])}: ${describeControlPoint(index)}`;
    };
    const layer = makeMapLayer(this.vertices, values, scale, describeVertex);
    if (!values.some(Number.isNaN)) scale.noValueLabel = null;
    const counts = [indices.length, POINT_COUNT].map(formatCount).join(" of the "),
      keys = indices.length < POINT_COUNT ? [["", TEXT_COLOUR, `drawn from ${counts} points`]] : [];
    return { layers: [layer], scale, keys };
  }

  makeDeviationScene(name, minLimit, unit) {
    const { deviation, deviation_distance: distance } = this.maps,
      limit = Math.max(minLimit, findMaxMagnitude(this.maps[name])),
      title = `Red: further out than expected, in ${unit}; blue: further in`;
    return this.makeMapScene(name, makeDivergingScale(limit, title, "not observed"), (index) => {
      if (Number.isNaN(this.maps[name][index])) return "not observed";
      const texts = [
        deviation && `${formatScore(deviation[index])} SD`,
        distance && `${formatSigned(distance[index], 2)} ${LENGTH_UNIT}`,
      ];
      return `${texts.filter(Boolean).join(", ")} from the expected surface`;
    });
  }

  makeInputScene() {
    const { distances } = this.input,
      limit = Math.max(findMaxMagnitude(distances), MIN_DISTANCE_RANGE * MEAN_SIZE),
      scale = makeSequentialScale(limit, `The input's distance from the fit, in ${LENGTH_UNIT}`),
      describeVertex = (vertex) => `${formatLength(distances[vertex])} from the fit`;
    const colours = mapColours(distances, scale);
    return { layers: [{ ...this.input, values: distances, colours, describeVertex }], scale };
  }
}

const paleMeshColours = data.mesh.colours.map((value) => 95 + 0.62 * value);
const darkPointColours = data.points.colours.map((value) => 0.55 * value);
const fitColours = fillColour(FIT_COLOUR, VERTEX_COUNT);

/** Return the typical largest magnitude of the map `name`, as a common range for the subjects. */
function computeTypicalPeak(name) {
  const { lows, highs } = data.shapes.maps[name];
  return computeMedian(highs.map((high, rank) => Math.max(high, -lows[rank])));
}

const SUBJECT_VIEWS = {
  overlay: {
    label: "Input, with the fit over it",
    isAvailable: ({ input }) => input,
    makeScene(shape) {
      const { layers, scale } = shape.makeInputScene(),
        fit = makeMeshLayer(shape.vertices, fitColours, { isOverlay: true });
      const key = fit.faces.length
        ? ["▨", FIT_COLOUR, "the fit, hatched"]
        : ["—", FIT_COLOUR, "the fit"];
      return { layers: [...layers, fit], scale, keys: [key] };
    },
  },
  input: {
    label: "Input alone",
    isAvailable: ({ input }) => input,
    makeScene: (shape) => shape.makeInputScene(),
  },
  fit: {
    label: "Fit, with its points",
    isAvailable: () => true,
    makeScene({ vertices, points }) {
      const describeVertex = (vertex) => describePoint(findNearestPoint(vertex)),
        colours = HAS_FACES ? paleMeshColours : data.mesh.colours;
      return {
        layers: [
          makeMeshLayer(vertices, colours, { describeVertex }),
          {
            vertices: points,
            parts: data.points.parts,
            colours: darkPointColours,
            dotRadius: HAS_FACES ? 1.3 : 3,
          },
        ],
        keys: [["•", TEXT_COLOUR, "corresponding points have the same colour in every subject"]],
      };
    },
  },
  deviation: {
    label: "Deviation in SD",
    isAvailable: ({ maps }) => maps.deviation,
    makeScene: (shape) =>
      shape.makeDeviationScene("deviation", MIN_DEVIATION_RANGE, "standard deviations"),
  },
  deviation_distance: {
    label: `Deviation in ${LENGTH_UNIT}`,
    isAvailable: ({ maps }) => maps.deviation_distance,
    makeScene: (shape) =>
      shape.makeDeviationScene(
        "deviation_distance",
        computeTypicalPeak("deviation_distance"),
        LENGTH_UNIT,
      ),
  },
  uncertainty: {
    label: "Reconstruction, with its uncertainty",
    isAvailable: ({ maps }) => maps.uncertainty,
    makeScene(shape) {
      const values = shape.maps.uncertainty,
        title = `Predicted surface: its expected error (RMS), in ${LENGTH_UNIT}`,
        scale = makeSequentialScale(findMaxMagnitude(values), title, "observed");
      return shape.makeMapScene("uncertainty", scale, (index) =>
        Number.isNaN(values[index])
          ? "observed"
          : `predicted, with an uncertainty of ${formatLength(values[index])}`,
      );
    },
  },
};
