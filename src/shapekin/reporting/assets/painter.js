// One image of a scene, in an orthographic projection.
//
// A scene has `layers`, and optionally `markers` and a colour `scale`.
// A layer has `vertices`, `colours`, `parts`, `faces` and `lines`. A vertex in no cell is a dot.
// With `isOverlay`, it does not hide the other layers.
// A marker has a `position`, a `style` from MARKER_STYLES, and optionally a `label`.

const MARKER_STYLES = {
  given: { corners: 32, radius: 4.5, fill: "#0b7a53", stroke: "#fff" },
  transferred: { corners: 4, radius: 5.5, fill: "#fff", stroke: "#5b34a6" },
  misplaced: { corners: 3, radius: 7, fill: SUSPECT_COLOUR, stroke: "#fff" },
  followed: { corners: 32, radius: 6.5, fill: "#111", stroke: "#fff" },
};

/** Return the largest |x| and |y| of `vertexArrays` after the 3 × 3 `rotation`. */
function measureHalfExtents(vertexArrays, rotation) {
  return rotation.slice(0, 2).map(([x, y, z]) => {
    let extent = 0;
    for (const v of vertexArrays)
      for (let i = 0; i < v.length; i += 3)
        extent = Math.max(extent, Math.abs(x * v[i] + y * v[i + 1] + z * v[i + 2]));
    return extent;
  });
}

/** Draws a scene on a canvas when constructed, and then tells where its vertices are. */
class Painting {
  /** `pixelRatio` is canvas pixels per CSS pixel. `part` is an index, or −1 for all. */
  constructor(canvas, scene, camera, pixelRatio, part) {
    Object.assign(this, { scene, pixelRatio, part, rotation: camera.rotation });
    const { width, height } = canvas,
      bounded = [...scene.layers.map(({ vertices }) => vertices), ...(scene.bounds ?? [])];
    const [initialFit, currentFit] = [IDENTITY, camera.rotation].map((rotation) => {
      const [x, y] = measureHalfExtents(bounded, rotation);
      return Math.min((0.47 * width) / x, (0.45 * height) / y);
    });
    // Turning never magnifies the shape, and shrinks it only as far as it must to fit.
    this.scale = camera.zoom * Math.min(initialFit, currentFit);
    this.origin = [width / 2 + camera.pan[0] * width, height / 2 + camera.pan[1] * height];
    this.depthTolerance = 0.012 * this.scale * Math.max(...measureHalfExtents(bounded, IDENTITY));
    this.frame = createFrame(width, height);
    this.positions = scene.layers.map(({ vertices, parts }) => this.projectPoints(vertices, parts));
    this.context = canvas.getContext("2d");
    this.#paintFaces();
    scene.layers.forEach((layer, index) => {
      this.#paintLines(layer, this.positions[index]);
      this.#paintDots(layer, this.positions[index]);
    });
    this.#paintMarkers();
    if (scene.layers.length) this.#paintScaleBar();
  }

  /** Return `points` in canvas pixels, with z towards the viewer.
   *  If `parts` has each point's part, those of a hidden part are NaN, and so are not drawn. */
  projectPoints(points, parts) {
    const { rotation, scale, origin } = this,
      result = new Float32Array(points.length);
    rotation.forEach(([x, y, z], axis) => {
      const factor = axis === 1 ? -scale : scale,
        offset = origin[axis] ?? 0;
      for (let i = 0; i < points.length; i += 3)
        result[i + axis] =
          offset + factor * (x * points[i] + y * points[i + 1] + z * points[i + 2]);
    });
    if (this.part >= 0)
      parts?.forEach((part, i) => part === this.part || result.fill(NaN, 3 * i, 3 * i + 3));
    return result;
  }

  /** Return whether an opaque face covers the projected point (`x`, `y`, `z`). */
  isOccluded(x, y, z) {
    return readDepth(this.frame, x, y) > z + this.depthTolerance;
  }

  isInside(x, y) {
    return x >= 0 && y >= 0 && x < this.frame.width && y < this.frame.height;
  }

  /** Return whether the unprojected `position` can be seen. */
  isVisible(position) {
    const [x, y, z] = this.projectPoints(position);
    return this.isInside(x, y) && !this.isOccluded(x, y, z);
  }

  /** Return the `index` and the `distance` of the visible projected point nearest to (`x`, `y`). */
  findNearest(positions, x, y) {
    const nearest = { index: -1, distance: Infinity };
    for (let i = 0; i < positions.length; i += 3) {
      const distance = Math.hypot(positions[i] - x, positions[i + 1] - y);
      if (distance < nearest.distance && !this.isOccluded(...positions.subarray(i, i + 3)))
        Object.assign(nearest, { index: i / 3, distance });
    }
    return nearest;
  }

  #paintFaces() {
    const { frame, context } = this,
      overlayFrames = [];
    this.scene.layers.forEach((layer, index) => {
      if (!layer.faces?.length) return;
      const target = layer.isOverlay ? createFrame(frame.width, frame.height) : frame;
      rasterizeFaces(target, this.positions[index], layer);
      if (layer.isOverlay) overlayFrames.push(target);
    });
    context.putImageData(frame.image, 0, 0);
    for (const overlayFrame of overlayFrames) {
      hatchOverlay(overlayFrame, frame, this.depthTolerance);
      const { image, width, height } = overlayFrame;
      const overlay = createElement("canvas", [], { width, height });
      overlay.getContext("2d").putImageData(image, 0, 0);
      context.drawImage(overlay, 0, 0);
    }
  }

  #paintLines({ lines = [], colours, isOverlay }, positions) {
    const { context, pixelRatio } = this;
    const traceSegment = (i) => {
      const [a, b] = [3 * lines[i], 3 * lines[i + 1]],
        middle = [0, 1, 2].map((axis) => (positions[a + axis] + positions[b + axis]) / 2);
      if (Number.isNaN(middle[0]) || this.isOccluded(...middle)) return;
      context.moveTo(positions[a], positions[a + 1]);
      context.lineTo(positions[b], positions[b + 1]);
    };
    context.lineCap = "round";
    if (HAS_FACES && !isOverlay) {
      // A dark border keeps the pale colours of a surface's scale visible on a contour.
      context.beginPath();
      for (let i = 0; i < lines.length; i += 2) traceSegment(i);
      Object.assign(context, { strokeStyle: TEXT_COLOUR, lineWidth: 5.5 * pixelRatio }).stroke();
    }
    context.lineWidth = (isOverlay ? 1.2 : 3.5) * pixelRatio;
    for (let i = 0; i < lines.length; i += 2) {
      context.beginPath();
      traceSegment(i);
      context.strokeStyle = `rgb(${colours.subarray(3 * lines[i], 3 * lines[i] + 3)})`;
      context.stroke();
    }
  }

  #paintDots({ faces = [], lines = [], colours, dotRadius, isOverlay }, positions) {
    const { context, pixelRatio } = this,
      isInCell = new Uint8Array(positions.length / 3);
    for (const cells of [faces, lines]) for (const vertex of cells) isInCell[vertex] = 1;
    const starts = makeRange(isInCell.length)
      .filter((vertex) => !isInCell[vertex])
      .map((vertex) => 3 * vertex)
      .filter((i) => this.isInside(positions[i], positions[i + 1]))
      .filter((i) => !this.isOccluded(positions[i], positions[i + 1], positions[i + 2]))
      .sort((i, j) => positions[i + 2] - positions[j + 2]);
    const shrinkage = clamp(this.frame.width / pixelRatio / 600, 0.7, 1),
      radius = pixelRatio * shrinkage * (dotRadius ?? (isOverlay ? 1 : 2));
    Object.assign(context, { strokeStyle: "#52606d", lineWidth: 0.6 * pixelRatio });
    for (const i of starts) {
      context.beginPath();
      context.arc(positions[i], positions[i + 1], radius, 0, 2 * Math.PI);
      context.fillStyle = `rgb(${colours.subarray(i, i + 3)})`;
      context.fill();
      if (HAS_FACES && !dotRadius && !isOverlay) context.stroke();
    }
  }

  #paintMarkers() {
    const { context, pixelRatio } = this,
      labels = [];
    context.font = `${11 * pixelRatio}px ${FONT_FAMILY}`;
    for (const { position, style, label } of this.scene.markers ?? []) {
      const [x, y, z] = this.projectPoints(position),
        { corners, radius, fill, stroke } = MARKER_STYLES[style],
        isHidden = this.isOccluded(x, y, z),
        isHollow = isHidden && style === "followed";
      context.globalAlpha = isHidden && !isHollow ? 0.3 : 1;
      context.beginPath();
      for (const angle of makeRange(corners).map((corner) => (2 * Math.PI * corner) / corners))
        context.lineTo(
          x + radius * pixelRatio * Math.sin(angle),
          y - radius * pixelRatio * Math.cos(angle),
        );
      context.closePath();
      Object.assign(context, { fillStyle: fill, lineWidth: 1.8 * pixelRatio });
      context.strokeStyle = isHollow ? fill : stroke;
      if (!isHollow) context.fill();
      context.stroke();
      if (label && !isHidden) labels.push([label, x + 7 * pixelRatio, y - 5 * pixelRatio]);
    }
    context.globalAlpha = 1;
    // A label that would cover another is omitted, until zooming separates them.
    const boxes = [];
    for (const [label, left, y] of labels) {
      const right = left + context.measureText(label).width,
        overlaps = (box) =>
          left < box.right && box.left < right && Math.abs(box.y - y) < 11 * pixelRatio;
      if (boxes.some(overlaps) || !this.isInside(left, y)) continue;
      boxes.push({ left, right, y });
      this.#paintText(label, left, y);
    }
  }

  #paintText(text, x, y) {
    const { context, pixelRatio } = this,
      left = Math.min(x, this.frame.width - context.measureText(text).width - 2);
    Object.assign(context, { strokeStyle: "#fff", lineWidth: 3 * pixelRatio, lineJoin: "round" });
    context.strokeText(text, left, y);
    context.fillStyle = TEXT_COLOUR;
    context.fillText(text, left, y);
  }

  #paintScaleBar() {
    const { context, pixelRatio, scale, frame } = this,
      maxLength = (90 * pixelRatio) / scale,
      power = 10 ** Math.floor(Math.log10(maxLength)),
      length = power * ([5, 2].find((factor) => factor * power <= maxLength) ?? 1),
      [x, y] = [8 * pixelRatio, frame.height - 8 * pixelRatio];
    context.font = `${11 * pixelRatio}px ${FONT_FAMILY}`;
    this.#paintText(`${formatNumber(length, 1)} ${LENGTH_UNIT}`, x, y - 4 * pixelRatio);
    context.fillRect(x, y, length * scale, 1.5 * pixelRatio);
  }
}
