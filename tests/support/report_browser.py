"""Drive a report in Chromium with real mouse, touch and key events, and read what it draws."""

import base64
import io
import os
import shutil

import numpy as np
import pytest
from matplotlib.image import imread
from selenium import webdriver
from selenium.webdriver.support.ui import Select, WebDriverWait

DESKTOP, PHONE = 1366, 390


def find_programs(*names):
    paths = [shutil.which(name) for name in names]
    if not all(paths):
        pytest.skip(f"needs {' and '.join(names)}")
    return paths


def start_chromium():
    binary, driver = find_programs("chromium", "chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    flags = """headless disable-gpu disable-quic no-first-run disable-background-networking
        disable-sync disable-component-update disable-smooth-scrolling
        disable-features=BackForwardCache window-size=1400,1000""".split()  # noqa: SIM905
    for flag in flags + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


def decode_png(content):
    """Return RGBA (height, width, 4) from 0 to 255."""
    return np.rint(255 * imread(io.BytesIO(content))).astype(int)


class Page:
    """The report at `path`, in a window `width` pixels wide. A phone has touch, and no mouse."""

    def __init__(self, driver, path, width):
        self.driver, self.is_phone = driver, width == PHONE
        self.resize_window(width)
        driver.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": self.is_phone})
        driver.get_log("performance")
        driver.get(path.as_uri())
        assert self.evaluate("document.body.dataset.ready") == "yes", self.list_errors()

    def resize_window(self, width):
        metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": self.is_phone}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def list_errors(self):
        entries = self.driver.get_log("browser")
        return [entry["message"] for entry in entries if entry["level"] == "SEVERE"]

    def evaluate(self, expression, *arguments):
        """Return the value of `expression`, after pending frames have been drawn."""
        script = f"""await new Promise((done) =>
            requestAnimationFrame(() => requestAnimationFrame(done))); return {expression}"""
        return self.driver.execute_script(script, *arguments)

    def wait_until(self, predicate):
        WebDriverWait(self.driver, 30, 0.05).until(lambda _: predicate())

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def read_text(self, selector):
        return self.evaluate("document.querySelector(arguments[0]).innerText", selector)

    def read_texts(self, selector):
        """Return the text of each visible match of `selector`."""
        return self.evaluate(
            """[...document.querySelectorAll(arguments[0])]
                .filter((e) => (e.closest("select") ?? e).checkVisibility())
                .map((e) => e.innerText ?? e.textContent)""",
            selector,
        )

    def choose_option(self, selector, text):
        Select(self.find(selector)).select_by_visible_text(text)

    def replace_text(self, selector, text):
        keys = webdriver.Keys
        self.find(selector).send_keys(keys.CONTROL, "a", keys.NULL, keys.BACKSPACE, text)

    def press_button(self, scope, label):
        self.find(scope).find_element("xpath", f".//button[text()='{label}']").click()

    def open_subject(self, subject_id):
        self.replace_text("#search", subject_id + webdriver.Keys.ENTER)

    def scroll_to(self, selector):
        """Centre the element, and return its corner (2,) and its size (2,) in the window."""
        self.evaluate("arguments[0].scrollIntoView({block: 'center'})", self.find(selector))
        box = self.evaluate("arguments[0].getBoundingClientRect()", self.find(selector))
        return np.array([box["x"], box["y"]]), np.array([box["width"], box["height"]])

    def send_mouse(self, kind, position, is_pressed=False):
        event = {"type": kind, "x": float(position[0]), "y": float(position[1])}
        if is_pressed or kind == "mouseReleased":
            event |= {"button": "left", "buttons": int(is_pressed), "clickCount": 1}
        self.driver.execute_cdp_cmd("Input.dispatchMouseEvent", event)

    def send_touch(self, kind, positions):
        points = [{"x": float(x), "y": float(y), "id": k} for k, (x, y) in enumerate(positions)]
        self.driver.execute_cdp_cmd(
            "Input.dispatchTouchEvent", {"type": kind, "touchPoints": points}
        )

    def tap(self, position):
        if self.is_phone:
            self.send_touch("touchStart", [position])
            self.send_touch("touchEnd", [])
        else:
            self.send_mouse("mouseMoved", position)
            self.send_mouse("mousePressed", position, True)
            self.send_mouse("mouseReleased", position)

    def point_at(self, position):
        if self.is_phone:
            self.tap(position)
        else:
            self.send_mouse("mouseMoved", position)

    def drag(self, starts, ends):
        """Move the mouse, or a finger for each of `starts` (n, 2), to `ends` (n, 2)."""
        first, *path = np.linspace(starts, ends, 6)
        if self.is_phone:
            self.send_touch("touchStart", first)
            for positions in path:
                self.send_touch("touchMove", positions)
            self.send_touch("touchEnd", [])
        else:
            self.send_mouse("mousePressed", first[0], True)
            for (position,) in path:
                self.send_mouse("mouseMoved", position, True)
            self.send_mouse("mouseReleased", path[-1][0])

    def read_viewer(self, viewer, expression):
        """Return `expression`, a property of the viewer with the id `viewer`."""
        return self.evaluate(f"getElement('{viewer}').viewer.{expression}")

    def read_vertices(self, viewer, layer=0):
        expression = f"[...getElement('{viewer}').viewer.scene.layers[{layer}].vertices]"
        return np.reshape(self.evaluate(expression), (-1, 3))

    def read_pixels(self, viewer):
        """Return the canvas as RGBA, without the corner that has the scale bar."""
        url = self.read_viewer(viewer, "canvas.toDataURL()")
        pixels = decode_png(base64.b64decode(url.partition(",")[2]))
        pixels[-56:, :220] = 0
        return pixels

    def locate_point(self, viewer, position):
        """Return the window position (2,) at which `viewer` draws the 3D `position`."""
        corner, _ = self.scroll_to(f"#{viewer} canvas")
        projected = self.read_viewer(
            viewer, f"painting.projectPoints({list(map(float, position))})"
        )
        return corner + np.array(projected[:2]) / 2

    def read_traces(self, plot):
        """Return each named trace's subjects, x and y."""
        return self.evaluate(
            """Object.fromEntries(getElement(arguments[0]).data.filter((t) => t.name).map((t) =>
                [t.name, {ids: t.customdata.map((rank) => data.ids[rank]), x: t.x, y: t.y}]))""",
            plot,
        )
