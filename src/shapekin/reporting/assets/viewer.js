// A 3D view with its buttons, its readout and its legend.
//
// Besides what painter.js reads, a scene has a `title`, and optionally `keys` for the legend and
// `bounds`: more vertex arrays that must fit. `describeVertex(index)` of its first layer and a
// marker's `description` give the readout. That layer's `values`, if any, locate the peak.

const PROBE_PIXELS = 14;
const VIEWER_HELP =
  "Drag or use the arrow keys to turn; with Shift, to move. Pinch, press + or −, or scroll with " +
  "Shift to zoom. Enter reads the centre, and 0 resets.";

class Viewer {
  /** `onPick(x, y)` gets the canvas pixel of a tap on the shape. `onPaint()` follows each image. */
  constructor(container, { onPick, onPaint } = {}) {
    Object.assign(container, { viewer: this });
    Object.assign(this, { onPick, onPaint });
    const paintIfStale = throttleToFrame(() => this.isStale && this.paintScene());
    const schedulePaint = () => {
      this.isStale = true;
      paintIfStale();
    };
    const camera = (this.camera = new Camera(schedulePaint));
    this.canvas = createElement("canvas", [], { tabIndex: 0, role: "application" });
    this.cursor = createElement("div", [], { className: "cursor", hidden: true });
    this.readout = createElement("p", [], { className: "readout", role: "status" });
    this.legend = createElement("div", [], { className: "legend" });
    this.peakButton = createButton("Find peak", () => this.#revealPeak(), {
      title: "Turn to the largest value",
    });
    // One part may enclose another.
    this.partSelect = createElement("select", [], {
      ariaLabel: "Part",
      autocomplete: "off",
      hidden: data.parts.length < 2,
      onchange: schedulePaint,
    });
    fillOptions(this.partSelect, ["All parts", ...data.parts.map(([name]) => name)]);
    const buttons = [
      this.partSelect,
      this.peakButton,
      createButton("+", () => camera.zoomView(ZOOM_STEP), { ariaLabel: "Zoom in" }),
      createButton("−", () => camera.zoomView(1 / ZOOM_STEP), { ariaLabel: "Zoom out" }),
      createButton("Flip", () => camera.rotateView(0, Math.PI), { title: "Show the other side" }),
      createButton("Reset", () => camera.resetView()),
      createButton("Save PNG", () => this.#downloadImage()),
    ];
    container.append(
      createElement("div", buttons, { className: "toolbar" }),
      createElement("div", [this.canvas, this.cursor], { className: "stage" }),
      this.readout,
      this.legend,
    );
    attachGestures(this.canvas, camera, (...probe) => this.#probeScene(...probe));
    new ResizeObserver(schedulePaint).observe(this.canvas);
  }

  showScene(scene) {
    this.scene = scene;
    this.canvas.ariaLabel = `${scene.title}. ${VIEWER_HELP}`;
    this.peakButton.hidden = !scene.layers[0]?.values?.some(Boolean);
    this.legend.replaceChildren(...createLegend(scene));
    this.paintScene();
  }

  paintScene() {
    const { canvas } = this,
      pixelRatio = 2; // antialiases on an ordinary screen, and is sharp on a dense one
    if (!canvas.clientWidth) return;
    this.isStale = false;
    canvas.width = pixelRatio * canvas.clientWidth;
    canvas.height = pixelRatio * canvas.clientHeight;
    this.painting = new Painting(
      canvas,
      this.scene,
      this.camera,
      pixelRatio,
      this.partSelect.value - 1,
    );
    this.#showReadout();
    this.onPaint?.();
  }

  /** Look at `position` along the surface's normal, or else from the first side that shows it. */
  revealPosition(position) {
    const { vertices, faces } = this.scene.layers[0],
      start = 3 * findNearestVertex(vertices, position),
      [x, y, z] = computeNormals(vertices, faces).subarray(start, start + 3);
    // `computeNormals` mirrors y, which also reverses the winding.
    const directions = [[-x, y, -z], ...IDENTITY.toReversed()].flatMap((direction) => [
      direction,
      direction.map((value) => -value),
    ]);
    for (const direction of [...directions, directions[0]]) {
      this.camera.resetView();
      if (direction.some(Boolean)) this.camera.faceDirection(direction);
      this.paintScene();
      if (this.painting.isVisible(position)) break;
    }
  }

  #revealPeak() {
    const { vertices, values, describeVertex } = this.scene.layers[0],
      [positions] = this.painting.positions,
      magnitudes = values.map((value, i) =>
        Number.isNaN(positions[3 * i]) ? NaN : Math.abs(value),
      ),
      vertex = magnitudes.indexOf(findMaxMagnitude(magnitudes));
    if (vertex < 0) return this.#showReadout("This part has no values.");
    this.revealPosition(vertices.subarray(3 * vertex, 3 * vertex + 3));
    this.#showReadout(describeVertex(vertex), this.painting.positions[0].subarray(3 * vertex));
  }

  #showReadout(text, position) {
    const hint = this.scene.layers[0]?.describeVertex ? "Point at the shape, or tap it." : "";
    this.readout.textContent = text ?? hint;
    this.readout.classList.toggle("hint", !text);
    this.cursor.hidden = !position;
    const [left, top] = [0, 1].map((axis) => `${position?.[axis] / this.painting.pixelRatio}px`);
    Object.assign(this.cursor.style, { left, top });
  }

  #probeScene(cssX, cssY, action) {
    if (this.isStale) this.paintScene();
    const { pixelRatio, frame } = this.painting,
      { layers, markers = [] } = this.scene,
      [x, y] = [cssX * pixelRatio, cssY * pixelRatio];
    if (action === "leave" || !layers.length) return this.#showReadout();
    const [vertices] = this.painting.positions,
      vertex = this.painting.findNearest(vertices, x, y),
      isOnShape =
        action === "key" ||
        readDepth(frame, x, y) > -Infinity ||
        vertex.distance < PROBE_PIXELS * pixelRatio;
    const described = markers.filter(({ description }) => description),
      centres = this.painting.projectPoints(described.flatMap(({ position }) => [...position])),
      marker = this.painting.findNearest(centres, x, y);
    if (marker.distance < (PROBE_PIXELS / 2) * pixelRatio)
      return this.#showReadout(
        described[marker.index].description,
        centres.subarray(3 * marker.index),
      );
    if (!isOnShape || vertex.index < 0) return this.#showReadout();
    if (action !== "hover") this.onPick?.(x, y);
    // A pick repaints, and may change the scale.
    const position = this.painting.positions[0].subarray(3 * vertex.index);
    this.#showReadout(layers[0].describeVertex?.(vertex.index), position);
  }

  #downloadImage() {
    const { canvas, scene } = this,
      { pixelRatio } = this.painting,
      [width, height] = [canvas.width / pixelRatio, canvas.height / pixelRatio],
      image = createElement("canvas"),
      context = image.getContext("2d"),
      legendHeight = paintLegend(context, scene, 0, width);
    Object.assign(image, { width: canvas.width, height: (height + legendHeight) * pixelRatio });
    context.fillStyle = "#fff";
    context.fillRect(0, 0, image.width, image.height);
    context.drawImage(canvas, 0, 0);
    context.scale(pixelRatio, pixelRatio);
    paintLegend(context, scene, height, width);
    const download = `${makeFileName(scene.title)}.png`;
    createElement("a", [], { href: image.toDataURL(), download }).click();
  }
}

function findNearestVertex(vertices, [x, y, z]) {
  const distances = Float32Array.from({ length: vertices.length / 3 }, (_, i) =>
    Math.hypot(vertices[3 * i] - x, vertices[3 * i + 1] - y, vertices[3 * i + 2] - z),
  );
  return distances.indexOf(findExtremes(distances)[0]);
}

/** Return a layer of the model's mesh at `vertices`. */
const makeMeshLayer = (vertices, colours, properties) => ({
  vertices,
  colours,
  faces: data.mesh.faces,
  lines: data.mesh.lines,
  parts: data.mesh.parts,
  ...properties,
});

/** Return a layer of the model's mesh, coloured by `values` at its vertices. */
const makeMapLayer = (vertices, values, scale, describeVertex) =>
  makeMeshLayer(vertices, mapColours(values, scale), { values, describeVertex });
