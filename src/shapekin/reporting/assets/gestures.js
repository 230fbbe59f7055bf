// The camera of a viewer, and its control by mouse, touch and keyboard.

const IDENTITY = [
  [1, 0, 0],
  [0, 1, 0],
  [0, 0, 1],
];
const RADIANS_PER_PIXEL = 0.01;
const KEY_STEP_PIXELS = 26;
const ZOOM_STEP = 1.25;
const MAX_TAP_PIXELS = 6;

class Camera {
  constructor(onChange) {
    this.onChange = onChange;
    this.#setInitialState();
  }

  #setInitialState() {
    /** `pan` is in fractions of the canvas. The rows of `rotation` are right, up and out. */
    Object.assign(this, { rotation: IDENTITY, zoom: 1, pan: [0, 0] });
  }

  resetView() {
    this.#setInitialState();
    this.onChange();
  }

  /** Turn the shape's near side to the right by `yaw`, and down by `pitch`, in radians. */
  rotateView(yaw, pitch) {
    const mix = (a, b, angle) => a.map((x, i) => Math.cos(angle) * x + Math.sin(angle) * b[i]),
      [right, up, out] = this.rotation,
      turnedOut = mix(out, right, -yaw);
    this.rotation = [mix(right, out, yaw), mix(up, turnedOut, -pitch), mix(turnedOut, up, pitch)];
    this.onChange();
  }

  /** Turn the shape so that the vector `direction` points at the viewer. */
  faceDirection(direction) {
    const [x, y, z] = this.rotation.map((row) => row.reduce((s, v, i) => s + v * direction[i], 0));
    this.rotateView(-Math.atan2(x, z), Math.atan2(y, Math.hypot(x, z)));
  }

  zoomView(factor) {
    const zoom = clamp(this.zoom * factor, 0.25, 30);
    this.pan = this.pan.map((offset) => (offset * zoom) / this.zoom);
    this.zoom = zoom;
    this.onChange();
  }

  panView(x, y) {
    this.pan = [this.pan[0] + x, this.pan[1] + y];
    this.onChange();
  }
}

/** Let `canvas` move `camera`. `onProbe(x, y, action)` gets a position in CSS pixels, where
 *  `action` is "hover", "tap", "key" or "leave". */
function attachGestures(canvas, camera, onProbe) {
  const pointers = new Map();
  let tapStart = null;
  const moveCamera = (x, y, isPan) =>
    isPan
      ? camera.panView(x / canvas.clientWidth, y / canvas.clientHeight)
      : camera.rotateView(RADIANS_PER_PIXEL * x, RADIANS_PER_PIXEL * y);
  const measureDistance = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);

  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId); // the drag continues outside the canvas
    pointers.set(event.pointerId, event);
    tapStart = pointers.size === 1 && !event.button ? event : null;
  };
  canvas.onpointermove = (event) => {
    const previous = pointers.get(event.pointerId);
    if (!previous) return onProbe(event.offsetX, event.offsetY, "hover");
    if (tapStart && measureDistance(tapStart, event) <= MAX_TAP_PIXELS) return;
    const [x, y] = [event.clientX - previous.clientX, event.clientY - previous.clientY];
    // The browser takes over a swipe that starts vertically, and scrolls the page.
    if (tapStart && event.pointerType === "touch" && Math.abs(y) > Math.abs(x))
      if (measureDistance(tapStart, event) < 5 * MAX_TAP_PIXELS) return;
    tapStart = null;
    pointers.set(event.pointerId, event);
    const other = [...pointers.values()].find(({ pointerId }) => pointerId !== event.pointerId);
    if (!other) return moveCamera(x, y, event.shiftKey || event.buttons > 1);
    camera.zoomView(measureDistance(event, other) / measureDistance(previous, other) || 1);
    moveCamera(x / 2, y / 2, true);
  };
  canvas.onpointerup = canvas.onpointercancel = (event) => {
    if (tapStart && event.type === "pointerup") onProbe(event.offsetX, event.offsetY, "tap");
    tapStart = null;
    pointers.clear(); // the finger that remains after a pinch must not rotate the shape
  };
  canvas.onpointerleave = (event) => event.pointerType === "mouse" && onProbe(0, 0, "leave");
  const listenActively = (type, listener) =>
    canvas.addEventListener(type, listener, { passive: false });
  listenActively("touchmove", (event) => {
    if (event.touches.length > 1 && event.cancelable) event.preventDefault();
  });
  // Without a modifier, the wheel scrolls the page. A trackpad's pinch arrives with Ctrl.
  listenActively("wheel", (event) => {
    if (!event.shiftKey && !event.ctrlKey) return;
    event.preventDefault();
    camera.zoomView(Math.exp(-clamp(event.deltaY || event.deltaX, -25, 25) / 100));
  });
  canvas.onkeydown = (event) => {
    const moveBy = (x, y) => () =>
      moveCamera(KEY_STEP_PIXELS * x, KEY_STEP_PIXELS * y, event.shiftKey);
    const action = {
      ArrowLeft: moveBy(-1, 0),
      ArrowRight: moveBy(1, 0),
      ArrowUp: moveBy(0, -1),
      ArrowDown: moveBy(0, 1),
      "+": () => camera.zoomView(ZOOM_STEP),
      "=": () => camera.zoomView(ZOOM_STEP),
      "-": () => camera.zoomView(1 / ZOOM_STEP),
      0: () => camera.resetView(),
      Enter: () => onProbe(canvas.clientWidth / 2, canvas.clientHeight / 2, "key"),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  };
}
