// Shaded triangles in a depth buffer. Meshes of this size need no WebGL, which many managed
// desktops lack, and whose canvases print blank.

const LIGHT = [-0.27, 0.41, 0.87];

const createFrame = (width, height) => ({
  width,
  height,
  image: new ImageData(width, height),
  /** At each pixel, the largest z, which is towards the viewer. */
  depths: new Float32Array(width * height).fill(-Infinity),
});

/** Return unit normals at `positions`, which are in pixels with y down, as normals with y up. */
function computeNormals(positions, faces) {
  const normals = new Float32Array(positions.length);
  for (let f = 0; f < faces.length; f += 3) {
    const a = 3 * faces[f],
      b = 3 * faces[f + 1],
      c = 3 * faces[f + 2],
      ux = positions[b] - positions[a],
      uy = positions[a + 1] - positions[b + 1],
      uz = positions[b + 2] - positions[a + 2],
      vx = positions[c] - positions[a],
      vy = positions[a + 1] - positions[c + 1],
      vz = positions[c + 2] - positions[a + 2];
    if (Number.isNaN(ux + vx)) continue;
    for (let corner = 0; corner < 3; corner++) {
      const i = 3 * faces[f + corner];
      normals[i] += uy * vz - uz * vy;
      normals[i + 1] += uz * vx - ux * vz;
      normals[i + 2] += ux * vy - uy * vx;
    }
  }
  for (let i = 0; i < normals.length; i += 3) {
    const length = Math.sqrt(normals[i] ** 2 + normals[i + 1] ** 2 + normals[i + 2] ** 2) || 1;
    for (let axis = 0; axis < 3; axis++) normals[i + axis] /= length;
  }
  return normals;
}

/** Return RGBA at each vertex. Both sides are lit. An overlay is opaque only where it is edge-on. */
function shadeVertices(positions, { faces, colours, isOverlay }) {
  const normals = computeNormals(positions, faces),
    shaded = new Float32Array((4 * positions.length) / 3);
  for (let i = 0, k = 0; i < positions.length; i += 3, k += 4) {
    const cosine = normals[i] * LIGHT[0] + normals[i + 1] * LIGHT[1] + normals[i + 2] * LIGHT[2],
      brightness = 0.5 + 0.5 * Math.abs(cosine);
    for (let channel = 0; channel < 3; channel++)
      shaded[k + channel] = brightness * colours[i + channel];
    shaded[k + 3] = isOverlay ? 255 * (1 - Math.abs(normals[i + 2])) ** 3 : 255;
  }
  return shaded;
}

/** Draw the faces of `layer` into `frame`. `positions` are its vertices in the frame's pixels. */
function rasterizeFaces({ width, height, image, depths }, positions, layer) {
  const { faces } = layer,
    pixels = image.data,
    shaded = shadeVertices(positions, layer);
  for (let f = 0; f < faces.length; f += 3) {
    const a = faces[f],
      b = faces[f + 1],
      c = faces[f + 2],
      ax = positions[3 * a],
      ay = positions[3 * a + 1],
      ux = positions[3 * b] - ax,
      uy = positions[3 * b + 1] - ay,
      vx = positions[3 * c] - ax,
      vy = positions[3 * c + 1] - ay,
      inverseArea = 1 / (ux * vy - uy * vx);
    if (!Number.isFinite(inverseArea)) continue;
    const left = Math.max(Math.ceil(ax + Math.min(0, ux, vx)), 0),
      right = Math.min(Math.floor(ax + Math.max(0, ux, vx)), width - 1),
      top = Math.max(Math.ceil(ay + Math.min(0, uy, vy)), 0),
      bottom = Math.min(Math.floor(ay + Math.max(0, uy, vy)), height - 1);
    for (let y = top; y <= bottom; y++) {
      for (let x = left; x <= right; x++) {
        const wb = ((x - ax) * vy - (y - ay) * vx) * inverseArea,
          wc = ((y - ay) * ux - (x - ax) * uy) * inverseArea,
          wa = 1 - wb - wc;
        // The tolerance keeps rounding from opening a gap along a shared edge.
        if (wa < -1e-4 || wb < -1e-4 || wc < -1e-4) continue;
        const pixel = y * width + x,
          z = wa * positions[3 * a + 2] + wb * positions[3 * b + 2] + wc * positions[3 * c + 2];
        if (z <= depths[pixel]) continue;
        depths[pixel] = z;
        for (let k = 0; k < 4; k++)
          pixels[4 * pixel + k] =
            wa * shaded[4 * a + k] + wb * shaded[4 * b + k] + wc * shaded[4 * c + k];
      }
    }
  }
}

/** Hatch the frame `overlay`, and erase it where it is over `tolerance` behind the frame `base`.
 *  Unlike a translucent surface, hatching leaves the colours of `base` readable. */
function hatchOverlay(overlay, base, tolerance) {
  const { width, depths, image } = overlay;
  for (let pixel = 0; pixel < depths.length; pixel++) {
    if (depths[pixel] === -Infinity) continue;
    const isOnLine = ((pixel % width) + Math.floor(pixel / width)) % 12 < 2,
      alpha = 4 * pixel + 3;
    if (depths[pixel] + tolerance < base.depths[pixel]) image.data[alpha] = 0;
    else if (isOnLine) image.data[alpha] = 220;
    else if (base.depths[pixel] === -Infinity) image.data[alpha] += 50;
  }
}

/** Return the depth at the pixel (`x`, `y`), which is −Infinity where no face is drawn. */
function readDepth({ width, height, depths }, x, y) {
  const column = Math.round(x),
    row = Math.round(y);
  return column >= 0 && column < width && row >= 0 && row < height
    ? depths[row * width + column]
    : -Infinity;
}
