"""The review page in Chromium, by keyboard, mouse and touch. Tiles come from a loopback server."""

import csv
import functools
import io
import json
import shutil
import threading
from dataclasses import replace
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from inventories import LAST_YEAR, Sign, build_inventory, launch_browser, simulate_drive
from PIL import Image

from tsr_jax.inference.predictions import Plate
from tsr_jax.surveying import review_page
from tsr_jax.surveying.geojson import build_feature_collection

sync_api = pytest.importorskip("playwright.sync_api")
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")

MARKUP = "=1+1 </script><img src=x onerror='window.ran=1'>"
PLATE = Plate((1, 2, 3, 4), "complementary--distance", "DE:1004-30[100]", 100, "m", MARKUP)
SIGNS = [
    Sign("stop", 40),
    Sign("maximum-speed-limit-50", 80, confidence=0.6),
    Sign("weight-limit", 120),
    Sign("yield", 160, plates=(PLATE,)),
    *(Sign("no-entry", north) for north in range(200, 1400, 40)),
]
PHONE = {"viewport": {"width": 390, "height": 750}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


@pytest.fixture
def survey(tmp_path, monkeypatch):
    """Surveys two recordings into review/, and returns the GeoJSON."""
    monkeypatch.chdir(tmp_path)
    drives = (
        simulate_drive(tmp_path / "a&amp;.mp4", SIGNS, span=(0, 1400)),
        simulate_drive(tmp_path / "b.mp4", SIGNS[:2], road=300),
    )

    def run(*more_drives, save_dir="review", **options):
        signs = build_inventory(*drives, *more_drives, save_dir=save_dir, **options)[1]
        signs = [replace(sign, path=Path(sign.path).name) for sign in signs]
        return json.loads(json.dumps(build_feature_collection(signs)))

    run()
    return run


@pytest.fixture
def open_page(browser, survey):
    contexts, errors = [], []

    def open_page(url=None, **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.requested_urls = []
        page.on("request", lambda request: page.requested_urls.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(url or Path("review/review.html").absolute().as_uri())
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not errors


def press_keys(page, *keys):
    """Types each string that starts with a colon, and presses the others."""
    for key in keys:
        page.keyboard.insert_text(key[1:]) if key[0] == ":" else page.keyboard.press(key)


def download(page, button):
    with page.expect_download() as started:
        page.locator(button).click()
    return started.value.path().read_text(encoding="utf-8")


def get_selected(page):
    return page.evaluate("({...selected.current, state: selected.review})")


def test_the_page_holds_no_local_path_runs_no_text_and_requests_nothing(open_page, tmp_path):
    assert tmp_path.name not in Path("review/review.html").read_text(encoding="utf-8")
    page = open_page()
    press_keys(page, "ArrowRight", "ArrowRight", "ArrowRight")
    assert MARKUP in page.locator("#facts").text_content()
    assert "DE:205,1004-30[100]" in page.locator("#facts").text_content()
    assert page.locator(".marker.sign, .marker.camera, .error-circle").count() == 3
    assert (page.evaluate("window.ran"), page.requested_urls) == (None, [page.url])


def test_keyboard_edits_give_the_same_signs_on_the_page_and_from_the_file(open_page, survey):
    page = open_page()
    assert json.loads(download(page, "#geojson")) == survey()
    press_keys(page, "a", "ArrowRight", "v", ":70", "Enter", "ArrowRight", "v", ":7,5", "Enter")
    press_keys(
        page,
        "ArrowRight",
        "r",
        ":stop",
        "Enter",
        "Shift+ArrowUp",
        "ArrowRight",
        "r",
        ":=My own",
        "Enter",
    )
    press_keys(page, "ArrowRight", "r", ":Stop", "Enter", "x", "End")
    page.get_by_role("button", name="Reject recording").click()
    assert page.locator("#save").text_content() == "Save edits (7 unsaved)"
    page.reload()
    assert (
        page.locator("#counts").text_content()
        == "36 signs · 28 unchecked · 1 accepted · 4 corrected · 3 rejected"
    )
    Path("review/edits.json").write_text(download(page, "#save"), encoding="utf-8")
    assert page.locator("#save").text_content() == "Save edits"

    colleague = open_page()
    colleague.locator("#edits-file").set_input_files("review/edits.json")
    sync_api.expect(colleague.locator("#message")).to_have_text("Loaded 7 edits.")
    expected = survey()
    for each in (page, colleague, open_page()):
        assert json.loads(download(each, "#geojson")) == expected
    rows = list(csv.DictReader(io.StringIO(download(page, "#csv"))))
    assert [(row["name"], row["code"], row["confidence"]) for row in rows[:5]] == [
        ("Stop", "DE:206", "0.9"),
        ("Speed limit (70km/h)", "DE:274-70", ""),
        ("Weight limit (7.5t)", "DE:262[7.5]", "0.9"),
        ("Stop", "DE:206,1004-30[100]", ""),
        ("'=My own", "", ""),
    ]


def test_a_name_or_a_code_finds_its_class(open_page):
    page = open_page()
    for text, code in {
        "Speed limit 70": "DE:274-70",
        "Give way": "DE:205",
        "DE:274-70": "DE:274-70",
        "de:262[3,5]": "DE:262[3.5]",
        "speed limit (80 km/h)": "DE:274-80",
        "267": "DE:267",
        "height limit 3.8 m": "DE:265[3.8]",
        "Speed limit zone 30": "DE:274.1",
        "keep rig": "DE:222",
        "Stopx": None,
    }.items():
        press_keys(page, "r", f":{text}", "Enter")
        assert get_selected(page)["code"] == code, text
    assert "no code" in page.locator("#message").text_content()


def test_escape_cancels_and_keys_act_on_the_focused_sign(open_page):
    page = open_page()
    press_keys(page, "r", ":Yield", "Escape", "v", ":9", "Escape")
    assert (get_selected(page)["state"], page.input_value("#rename")) == ("unchecked", "Stop")
    press_keys(page, "ArrowDown", "x")
    focused = page.locator("#" + page.locator(":focus").get_attribute("aria-activedescendant"))
    assert focused.get_attribute("class") == "card rejected"
    assert focused.bounding_box()["x"] == page.locator("#card-0").bounding_box()["x"]
    press_keys(page, "ArrowUp", "u", "f")
    assert page.locator(".card.rejected").count() == 0 and page.locator("#enlarged").is_visible()


def test_a_bad_or_foreign_edits_file_loses_nothing(open_page):
    page = open_page()
    press_keys(page, "x")
    content = json.loads(download(page, "#save"))
    Path("bad.json").write_text(json.dumps(content | {"edits": [{}]}), encoding="utf-8")
    page.locator("#edits-file").set_input_files("bad.json")
    sync_api.expect(page.locator("#message")).to_contain_text("Cannot load bad.json")
    content["edits"][0]["sign"]["id"] = "elsewhere"
    Path("other.json").write_text(json.dumps(content), encoding="utf-8")
    page.locator("#edits-file").set_input_files("other.json")
    sync_api.expect(page.locator("#unmatched")).to_contain_text("Stop (elsewhere): rejected")
    assert len(json.loads(download(page, "#save"))["edits"]) == 2


def test_filters_dragging_and_the_comparison_with_last_year(open_page, survey, monkeypatch):
    old = simulate_drive(
        "old.mp4",
        [Sign("stop", 40), Sign("maximum-speed-limit-70", 80), Sign("keep-right", 380 - 2)],
        LAST_YEAR,
    )
    signs = build_inventory(old, save_dir="last-year")[1]
    Path("old.geojson").write_text(json.dumps(build_feature_collection(signs)), encoding="utf-8")
    monkeypatch.setattr(review_page, "MAX_INLINE_BYTES", 0)
    survey(previous="old.geojson")
    page = open_page()
    for label, value, count in (
        ("class", "Stop", 2),
        ("date", "2024-05-03", 1),
        ("confidence", "0 0.75", 2),
        ("review", "accepted", 0),
    ):
        page.get_by_label(f"Filter by {label}").select_option(value)
        assert page.locator(".card").count() == count
        page.get_by_label(f"Filter by {label}").select_option("")
    page.get_by_label("Filter by status").select_option("changed")
    assert "Speed limit (70km/h)" in page.locator("#before").text_content()
    page.wait_for_function(
        "() => [...document.querySelectorAll('#comparison img')].every(each => each.naturalWidth)"
    )

    before = get_selected(page)
    page.locator(".marker.sign").hover()
    page.mouse.down()
    page.mouse.move(
        page.locator(".marker.sign").bounding_box()["x"] + 60,
        page.locator("#map").bounding_box()["y"] + 90,
        steps=3,
    )
    page.mouse.up()
    assert get_selected(page)["longitude"] > before["longitude"]
    assert get_selected(page)["position_error"] is None


def test_on_a_phone_taps_only_select_and_the_frame_stays_in_view(open_page):
    page = open_page(**PHONE, color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(21, 25, 31)"
    frame = page.locator("#view").bounding_box()
    page.locator("#list").evaluate("list => list.scrollTop = 1000")
    page.locator("#card-22").tap(position={"x": 100, "y": 15})
    assert (page.evaluate("signs.indexOf(selected)"), get_selected(page)["state"]) == (
        22,
        "unchecked",
    )
    assert page.locator("#view").bounding_box() == frame
    assert page.evaluate("[document.body.scrollWidth, document.body.scrollHeight]") == [390, 750]
    page.locator("#rename").tap()
    page.keyboard.insert_text("keep")
    page.get_by_role("option", name="Keep right · DE:222").tap()
    page.locator("#reject").tap()
    assert (get_selected(page)["name"], get_selected(page)["state"]) == ("Keep right", "rejected")

    page.get_by_role("button", name="Map").tap()
    before, box = get_selected(page), page.locator(".marker.sign").bounding_box()
    session = page.context.new_cdp_session(page)
    for kind, shift in (("touchStart", 20), ("touchMove", 45), ("touchMove", 70), ("touchEnd", 0)):
        points = [{"x": box["x"] + shift, "y": box["y"] + 20}] if shift else []
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    assert get_selected(page)["longitude"] > before["longitude"]


def test_tiles_are_requested_only_with_a_referer_and_failures_show(open_page, tmp_path):
    page = open_page()
    page.locator("#tiles").click()
    assert "http.server" in page.locator("#map-message").text_content()
    assert page.requested_urls == [page.url]

    referers = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            if "tile.png" in self.path:
                referers.append(self.headers["Referer"])

    Image.new("RGB", (256, 256)).save("tile.png")
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        origin = f"http://127.0.0.1:{server.server_port}/"
        page = open_page(origin + "review/review.html")
        page.locator("#tile-url").fill(origin + "tile.png?{z}/{x}/{y}")
        page.locator("#tiles").check()
        page.locator("img.leaflet-tile-loaded").first.wait_for()
        assert set(referers) == {origin} and page.locator("#map-message").is_hidden()
        page.locator("#tile-url").fill(origin + "absent/{z}/{x}/{y}.png")
        page.keyboard.press("Enter")
        sync_api.expect(page.locator("#map-message")).to_contain_text("failed")
        server.shutdown()
