// The data from payload/page_data.py, and the shapes and maps that are computed from it.
// A subject is identified by its rank, which is its index by descending severity.

const TYPED_ARRAYS = {
  f4: Float32Array,
  i1: Int8Array,
  i2: Int16Array,
  u1: Uint8Array,
  u2: Uint16Array,
  u4: Uint32Array,
};

function decodeArray(_, value) {
  if (typeof value?.base64 !== "string") return value;
  const text = atob(value.base64),
    bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new TYPED_ARRAYS[value.dtype](bytes.buffer);
}

const data = JSON.parse(getElement("data").textContent, decodeArray);
const LENGTH_UNIT = data.units ?? "input units";
const POINT_COUNT = data.points.nearest.length;
const VERTEX_COUNT = data.mesh.vertices.length / 3;
const HAS_FACES = data.mesh.faces.length > 0;

const formatLength = (length) => `${formatNumber(length)} ${LENGTH_UNIT}`;

const countRows = (rows) => rows.steps.length;

/** Return the row `index` of the quantised `rows`. */
function decodeRow({ codes, steps }, index = 0) {
  const length = codes.length / steps.length,
    missingCode = -(2 ** (8 * codes.BYTES_PER_ELEMENT - 1)),
    row = new Float32Array(length);
  for (let i = 0; i < length; i++) {
    const code = codes[index * length + i];
    row[i] = code === missingCode ? NaN : code * steps[index];
  }
  return row;
}

const decodePValue = (code) => (code ? Number(`${code % 100}e-${Math.floor(code / 100)}`) : NaN);

/** Add `factor` times the row `index` of `rows`, if that is embedded, to `values`. Return them. */
function addRow(values, rows, index, factor = 1) {
  if (factor && index < countRows(rows))
    decodeRow(rows, index).forEach((value, i) => (values[i] += factor * value));
  return values;
}

const splineWeights = decodeRow(data.points.weights);

/** Return the mesh's vertices after the control points move by `offsets`. */
function warpVertices(offsets) {
  const { neighbours } = data.points,
    warped = data.mesh.vertices.slice(),
    neighbourCount = neighbours.length / VERTEX_COUNT;
  for (let v = 0, k = 0; v < warped.length; v += 3) {
    for (const end = k + neighbourCount; k < end; k++) {
      const start = 3 * neighbours[k],
        weight = splineWeights[k];
      warped[v] += weight * offsets[start];
      warped[v + 1] += weight * offsets[start + 1];
      warped[v + 2] += weight * offsets[start + 2];
    }
  }
  return warped;
}

/** Return the mesh's vertices at `scores`, in standard deviations along the first modes. */
function computeInstanceVertices(scores) {
  const offsets = new Float32Array(data.points.positions.length);
  scores.forEach((score, mode) => addRow(offsets, data.modes.offsets, mode, score));
  const vertices = warpVertices(offsets);
  scores.forEach((score, mode) => addRow(vertices, data.modes.details, mode, score));
  return vertices;
}

const computeSubjectVertices = (rank) =>
  addRow(warpVertices(decodeRow(data.shapes.offsets, rank)), data.shapes.details, rank);

const computeSubjectPoints = (rank) =>
  addRow(data.points.positions.slice(), data.shapes.offsets, rank);

/** Return each vertex's displacement from the mean along the outward normal. */
function computeNormalDisplacements(warped) {
  const { vertices, normals } = data.mesh,
    result = new Float32Array(VERTEX_COUNT);
  for (let i = 0; i < warped.length; i++)
    result[(i / 3) | 0] += ((warped[i] - vertices[i]) * normals[i]) / 127;
  return result;
}

const MAP_NEIGHBOUR_COUNT = data.mesh.mapNeighbours.length / VERTEX_COUNT;

/** Return the index of the model's point that contributes most to a map at `vertex`. */
function findNearestPoint(vertex) {
  const start = vertex * MAP_NEIGHBOUR_COUNT;
  return data.mesh.mapNeighbours[data.mesh.mapWeights.indexOf(255, start)];
}

/** Return `values`, which has one for each of the model's points, at the mesh's vertices.
 *  A vertex is NaN if its nearest point is. */
function interpolateMap(values) {
  const { mapNeighbours, mapWeights } = data.mesh;
  return Float32Array.from({ length: VERTEX_COUNT }, (_, vertex) => {
    if (Number.isNaN(values[findNearestPoint(vertex)])) return NaN;
    let sum = 0,
      totalWeight = 0;
    for (let k = vertex * MAP_NEIGHBOUR_COUNT; k < (vertex + 1) * MAP_NEIGHBOUR_COUNT; k++) {
      const value = values[mapNeighbours[k]];
      if (Number.isNaN(value)) continue;
      sum += mapWeights[k] * value;
      totalWeight += mapWeights[k];
    }
    return sum / totalWeight;
  });
}

/** Return the lowest and the highest of `values`, ignoring NaN. */
function findExtremes(values) {
  let low = Infinity,
    high = -Infinity;
  for (const value of values) {
    if (value < low) low = value;
    if (value > high) high = value;
  }
  return [low, high];
}

const findMaxMagnitude = (values) => Math.max(findExtremes(values.map(Math.abs))[1], 0);

function computeMedian(values) {
  const sorted = Float64Array.from(values).filter(Number.isFinite).sort();
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

/** Return a label for the model's point `index`, with its part if there are several. */
function describePoint(index) {
  let end = 0;
  const [part] = data.parts.find(([, count]) => index < (end += count));
  return `Point ${index}${data.parts.length > 1 ? ` (${part})` : ""}`;
}

/** The subject that all sections show or mark. It fires "change". */
const selection = Object.assign(new EventTarget(), { rank: 0 });

function selectSubject(rank) {
  selection.rank = rank;
  selection.dispatchEvent(new Event("change"));
}
