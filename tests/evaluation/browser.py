"""Drives Chromium over a pipe, with real clicks and keys. It opens local files and resolves no host."""

import base64
import json
import os
import subprocess
import sys
import threading

FLAGS = (
    "--headless",
    "--remote-debugging-pipe",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-gpu",
    "--disable-smooth-scrolling",
    "--disable-back-forward-cache",  # Back then loads the page again, which is the harder case.
    "--no-first-run",
    "--no-startup-window",
    "--disable-extensions",
)
# Chromium reads commands from descriptor 3 and answers on 4.
START = "import os, sys; os.dup2(0, 3); os.dup2(1, 4); os.dup2(2, 1); os.execv(sys.argv[1], sys.argv[1:])"
KEY_CODES = {"Tab": 9, "Enter": 13, " ": 32, "ArrowDown": 40, "Backspace": 8}
PATIENCE_SECONDS = 120


class Browser:
    def __init__(self, program, profile):
        flags = [*FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen([sys.executable, "-S", "-c", START, program, *flags], **pipes)
        self.unread, self.events, self.errors, self.session = b"", [], [], {}
        self.visits = 0
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        self.call("Page.enable")
        self.call("Runtime.enable")

    def close(self):
        self.process.communicate(b'{"id": 1, "method": "Browser.close"}\0', timeout=PATIENCE_SECONDS)

    def _receive(self):
        while b"\0" not in self.unread:
            watchdog = threading.Timer(PATIENCE_SECONDS, self.process.kill)
            watchdog.start()
            more = self.process.stdout.read1()
            watchdog.cancel()
            assert more, "Chromium ended or gave no answer"
            self.unread += more
        text, self.unread = self.unread.split(b"\0", 1)
        message = json.loads(text)
        self.events.append(message.get("method"))
        if message.get("method") == "Runtime.exceptionThrown":
            self.errors.append(message["params"])
        return message

    def call(self, method, **params):
        message = {"id": 1, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while "id" not in (answer := self._receive()):
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def __call__(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def _load(self, method, **params):
        self.events.clear()
        self.call(method, **params)
        while "Page.loadEventFired" not in self.events:
            self._receive()

    def resize(self, width, height=800):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def open(self, path):
        self.visits += 1  # At the same address it would be a reload, which keeps the page's state.
        self._load("Page.navigate", url=f"{path.as_uri()}?{self.visits}")

    def back(self):
        history = self.call("Page.getNavigationHistory")
        entry = history["entries"][history["currentIndex"] - 1]
        self._load("Page.navigateToHistoryEntry", entryId=entry["id"])

    def each(self, selector, expression="one.textContent"):
        return self(f"[...document.querySelectorAll({json.dumps(selector)})].map((one) => {expression})")

    def click(self, selector):
        [box] = self.each(
            selector, "(one.scrollIntoView({block: 'center'}), one.getClientRects()[0].toJSON())"
        )
        middle = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, **middle, button="left", clickCount=1)

    def press(self, *keys):
        for key in keys:
            text = "\r" if key == "Enter" else key * (len(key) == 1)
            pressed = {"key": key, "windowsVirtualKeyCode": KEY_CODES.get(key, 0)}
            self.call("Input.dispatchKeyEvent", type="keyDown", text=text, **pressed)
            self.call("Input.dispatchKeyEvent", type="keyUp", **pressed)

    def capture(self, method="Page.captureScreenshot", **params):
        return base64.b64decode(self.call(method, **params)["data"])
