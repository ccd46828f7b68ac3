"""Headless Chromium, driven through the DevTools protocol on a pair of pipes."""

import itertools
import json
import os
import select
import shutil
import subprocess

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --remote-debugging-pipe"
)
PATIENCE_SECONDS = 120
KEY_CODES = {"Tab": 9, "Enter": 13, "Escape": 27, "ArrowUp": 38, "ArrowDown": 40}


def find_chromium():
    # Chrome first: on Ubuntu, only it has the AppArmor profile that its sandbox needs.
    names = ("google-chrome", "chromium", "chromium-browser")
    return next(filter(None, map(shutil.which, names)), None)


class Browser:
    def __init__(self, profile, width=1440, height=860):
        flags = [*FLAGS.split(), f"--user-data-dir={profile}"]
        flags += ["--no-sandbox"] if os.geteuid() == 0 else []
        # Chromium reads descriptor 3 and writes to 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", find_chromium(), *flags]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        self._ids, self._unread, self._session = itertools.count(1), b"", {}
        self.events = []
        target = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.send(f"{domain}.enable")
        self.send("Emulation.setFocusEmulationEnabled", enabled=True)
        self.send(
            "Browser.grantPermissions",
            permissions=["clipboardReadWrite", "clipboardSanitizedWrite"],
        )
        self.resize(width, height)

    def resize(self, width=1440, height=860):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.send("Emulation.setDeviceMetricsOverride", **size)

    def close(self):
        self._process.terminate()
        self._process.communicate()

    def send(self, method, **params):
        message = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while (answer := self._receive()).get("id") != message["id"]:
            self.events.append(answer)
        assert "error" not in answer, answer
        return answer["result"]

    def _receive(self):
        pipe = self._process.stdout
        while b"\0" not in self._unread:
            assert select.select([pipe], [], [], PATIENCE_SECONDS)[0], "Chromium does not answer"
            chunk = pipe.read(1 << 20)
            assert chunk, "Chromium has ended"
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def heard(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def wait_for(self, method):
        while not self.heard(method):
            self.events.append(self._receive())

    def open(self, path, fragment=""):
        self.events.clear()
        # Were only the fragment new, the page would not load again.
        query = f"?{next(self._ids)}"
        self.send("Page.navigate", url=f"{path.absolute().as_uri()}{query}#{fragment}")
        self.wait_for("Page.loadEventFired")

    def go(self, steps):
        """Back or forward."""
        self.evaluate(
            "new Promise(done => { addEventListener('popstate', () => done(), {once: true});"
            f"history.go({steps}) }})"
        )

    def press(self, *keys):
        for key in keys:
            event = {"key": key, "windowsVirtualKeyCode": KEY_CODES.get(key, 0)}
            text = {"Enter": "\r"}.get(key, key if len(key) == 1 else "")
            self.send("Input.dispatchKeyEvent", type="keyDown", text=text, **event)

    def evaluate(self, script):
        answer = self.send(
            "Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{found}.map(element => element.textContent)")

    def clipboard(self):
        return self.evaluate("navigator.clipboard.readText()")

    def is_in_view(self, selector):
        """On the screen, with nothing over it."""
        return self.evaluate(
            f"{{ const element = document.querySelector({json.dumps(selector)});"
            "const box = element.getBoundingClientRect();"
            "element.contains(document.elementFromPoint(box.x + 4, box.y + box.height / 2)) }"
        )

    def click(self, selector):
        """With the mouse, so that it fails where something else covers the element."""
        x, y = self.evaluate(
            f"{{ const element = document.querySelector({json.dumps(selector)});"
            "element.scrollIntoView({block: 'center', inline: 'center'});"
            "const box = element.getBoundingClientRect();"
            "[box.x + box.width / 2, box.y + box.height / 2] }"
        )
        for kind in ("mousePressed", "mouseReleased"):
            self.send("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def type(self, selector, text):
        self.click(selector)
        self.send("Input.insertText", text=text)

    def select(self, selector, value):
        self.evaluate(
            f"Object.assign(document.querySelector({json.dumps(selector)}), "
            f"{json.dumps({'value': value})}).dispatchEvent(new Event('change'))"
        )

    def next_frame(self):
        self.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
