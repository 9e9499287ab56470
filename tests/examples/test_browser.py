"""examples/browser in Chromium, against `detect`."""

import functools
import http.server
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tsr_jax
from tsr_jax.drawing import draw_face
from tsr_jax.export.detector import serialize
from tsr_jax.export.labels import write_export

EXAMPLE = Path(__file__).parents[2] / "examples/browser"
BROWSER_FLAGS = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *("--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"),
)
DROP_FILE = """async (name) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([await (await fetch(name)).blob()], name));
    document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
}"""

pytestmark = pytest.mark.skipif(
    not (shutil.which("chromium") and (EXAMPLE / "node_modules").is_dir()),
    reason="needs chromium on PATH, and npm install in examples/browser",
)


def render_scene(size, labels):
    scene = Image.new("RGB", size, "#a9c4dd")
    for index, label in enumerate(labels):
        template = draw_face(label, np.random.default_rng(1), 256)
        template = template.crop(template.getbbox()).resize((60, 60))
        scene.paste(template, (30 + 130 * index, 40), template)
    return scene


@pytest.fixture
def server_url(tmp_path):
    shutil.copytree(
        EXAMPLE,
        tmp_path,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns("node_modules", "signs.*"),
    )
    (tmp_path / "node_modules").symlink_to(EXAMPLE / "node_modules")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def assert_page_matches(page, expected, box_tolerance, confidence_tolerance):
    page.locator("#signs li").nth(len(expected) - 1).wait_for()
    actual = page.locator("#signs li").evaluate_all("items => items.map(i => ({...i.dataset}))")
    assert sorted(item["name"] for item in actual) == sorted(sign.name for sign in expected)
    for item in actual:
        sign = next(sign for sign in expected if sign.name == item["name"])
        np.testing.assert_allclose(np.int32(item["box"].split(",")), sign.box, atol=box_tolerance)
        assert float(item["confidence"]) == pytest.approx(sign.confidence, abs=confidence_tolerance)


def test_a_dropped_photo_and_the_camera_give_detects_signs(server_url, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    detector = tsr_jax.load_detector()
    render_scene((331, 205), [14, 13]).save(tmp_path / "photo.png")
    render_scene((320, 240), [17]).save(tmp_path / "camera.mjpeg", "JPEG", quality=98)
    in_photo, in_camera = (
        detector.detect(Image.open(tmp_path / name))[0] for name in ("photo.png", "camera.mjpeg")
    )
    assert (len(in_photo), len(in_camera)) == (2, 1)
    flags = (*BROWSER_FLAGS, f"--use-file-for-fake-video-capture={tmp_path / 'camera.mjpeg'}")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=flags
        ).new_page()
        page.set_default_timeout(120_000)
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(server_url)
        page.get_by_text("is missing. Write it with tsr export").wait_for()

        content = serialize(detector, None, detector.model.threshold, unknown=False)
        write_export(tmp_path / "signs.onnx", content, detector.classifier, frame_size="any")
        page.reload()
        page.evaluate(DROP_FILE, "photo.png")
        assert_page_matches(page, in_photo, 1, 0.03)
        page.set_input_files("#file", tmp_path / "signs.json")
        page.get_by_text("signs.json is not an image").wait_for()
        page.get_by_role("button", name="Start camera").click()
        assert_page_matches(page, in_camera, 3, 0.1)  # the browser's JPEG decoder differs
        page.get_by_role("button", name="Stop camera").click()
    assert not errors
    assert all(url.startswith(server_url) for url in requests)
