"""Playwright cannot drive the Firefox that people install, so Mozilla's own driver does."""

import base64
import shutil

import pytest

pytestmark = pytest.mark.filterwarnings("ignore:os.fork", "ignore:.telnetlib")

SHOWN = """return [
    document.querySelector('#patient').value,
    ...[...document.querySelectorAll('.whose')].map(each => each.textContent)
]"""
SCROLLED = """const table = document.querySelector('#scores'), name = table.querySelector('tbody th');
    const before = name.getBoundingClientRect().x;
    table.parentNode.scrollLeft = 999;
    return [table.parentNode.scrollLeft, name.getBoundingClientRect().x - before,
        document.documentElement.scrollWidth - innerWidth]"""


@pytest.fixture
def firefox(tmp_path):
    if (program := shutil.which("firefox-esr") or shutil.which("firefox")) is None:
        pytest.skip("needs firefox")
    marionette = pytest.importorskip("marionette_driver.marionette", exc_type=ImportError)
    driver = marionette.Marionette(
        bin=program, port=0, headless=True, gecko_log=str(tmp_path), workspace=str(tmp_path)
    )
    driver.start_session()
    yield driver
    driver.cleanup()


def test_going_back_a_narrow_window_and_printing(firefox, thirty, check_printed):
    firefox.navigate(thirty[0].as_uri())
    firefox.find_elements("css selector", "#scores button")[7].click()
    firefox.navigate("about:blank")
    firefox.go_back()
    assert firefox.execute_script(SHOWN) == ["a-patient-with-a-long-name-07"] * 16
    check_printed(
        base64.b64decode(
            firefox._send_message("WebDriver:Print", {"page": {"width": 21, "height": 29.7}}, key="value")
        )
    )
    firefox.set_window_rect(width=500, height=700)
    scrolled, moved, overflow = firefox.execute_script(SCROLLED)
    assert scrolled > 100 and abs(moved) <= 1 and overflow <= 0
