"""The HTML page, as text and in a browser."""

import html
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from support.html_page import Page
from support.image_files import noisy, photograph, save

HOSTILE = "<img src=x onerror=alert(1)>\"'&amp;<script>.png"


def test_the_worst_pairs_stand_beside_their_maps(run, folders):
    run("compare", "a", "b", "--report", "out.html", "--worst", 2, "--map", "maps")
    page = Page("out.html")
    assert all(link.startswith(("data:", "#")) for link in page.values("src") + page.values("href"))
    expected = [
        image
        for name in ("2.png", "1.png")
        for image in (*folders[name], Image.open(f"maps/{name}").convert("RGB"))
    ]
    np.testing.assert_array_equal(page.images(), expected)


def test_large_and_deep_images_are_previewed(score):
    y = np.tile(photograph(), (2, 40, 1)) * np.uint16(257)
    score(save("x.png", noisy(y)), save("y.png", y), "--report", "out.html")
    images = Page("out.html").images()
    assert [image.shape for image in images] == [(46, 1280, 3)] * 3
    np.testing.assert_allclose(images[1].mean((0, 1)), y.mean((0, 1)) / 257, atol=1)


def test_names_stay_text(run):
    def elements(name):
        for path in (f"{name}/a/{name}", f"{name}/b/{name}", f"{name}/a/alone {name}"):
            save(path, photograph())
        save(f"{name}/a/{name}", noisy(photograph()))
        run("compare", f"{name}/a", f"{name}/b", "--report", "out.html", "--fail-under", 1)
        page = Page("out.html")
        assert {name, f"alone {name}", f"no partner in {name}/b"} <= set(map(str.strip, page.texts))
        return [(tag, sorted(attributes)) for tag, attributes in page.elements]

    assert elements(HOSTILE) == elements("(plain).png")


def test_a_page_with_no_scores(refusal):
    message = refusal(save("a.png", b""), "a.png", "--report", "out.html")
    assert message in map(str.strip, Page("out.html").texts)


# It drives the page from outside, so that the page's own security policy stays in force.
_DRIVER = """<!doctype html><iframe src="out.html"></iframe><output></output><script>
onload = () => {
  const page = document.querySelector("iframe").contentDocument;
  const all = (selector) => [...page.querySelectorAll(selector)];
  const names = () => all("tbody tr:not([hidden]) td:first-child").map((td) => td.textContent);
  const sorted = (column) => (all("th button")[column].click(), names());
  const seen = { orders: [1, 1, 3, 3, 0, 0].map(sorted) };
  all("input")[0].value = "1";
  all("input")[0].dispatchEvent(new Event("input"));
  seen.filtered = names();
  seen.widths = all("img").map((image) => image.naturalWidth);
  all("figure button")[0].click();
  seen.enlarged = [0, 1, 2, 3].map(() => {
    const image = all("dialog[open] img")[0];
    image.click();
    return image.alt;
  });
  document.querySelector("output").textContent = JSON.stringify(seen);
};
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_page_in_a_browser(run, folders):
    for path in ("a/same.png", "b/same.png", "a/alone.png"):
        save(path, photograph())
    run("compare", "a", "b", "--report", "out.html")
    driver = save("driver.html", _DRIVER.encode()).resolve()
    flags = [
        "--headless",
        "--no-sandbox",  # It will not start as root otherwise.
        "--disable-background-networking",
        "--allow-file-access-from-files",
        f"--user-data-dir={driver.parent / 'profile'}",
    ]
    command = ["chromium", *flags, "--dump-dom", driver.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=180, check=True).stdout
    seen = json.loads(html.unescape(re.search("<output>(.*)</output>", dom)[1]))

    rising = ["2.png", "1.png", "10.png", "same.png"]
    by_name = ["1.png", "2.png", "10.png", "alone.png", "same.png"]
    by_score = [[*rising, "alone.png"], [*rising[::-1], "alone.png"]]
    assert seen["orders"] == [*by_score, *by_score, by_name, by_name[::-1]]
    assert seen["filtered"] == ["10.png", "1.png"]
    assert seen["widths"] == [180] * 9 + [56] * 3
    assert seen["enlarged"] == ["A", "B", "SSIM", "A"]
