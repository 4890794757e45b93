import http.client
import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

import edgebayes as eb
from edgebayes.bundle import write_bundle
from edgebayes.display.board import Board
from edgebayes.display.server import WebPage
from edgebayes.media import Frame
from live import rig, toy

MARKUP = "<b id=markup>red</b>"
MIDDLE_PIXEL = "it => [...it.getContext('2d').getImageData(80, 60, 1, 1).data]"


@pytest.fixture(scope="module")
def browser(program):
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


def test_the_page_follows_the_sensors(browser, edgebayes, camera, sound, tmp_path):
    write_bundle(toy.bundle(labels=(MARKUP, "green", "background")), tmp_path / "m.ebm")
    sensors = "--camera", camera.url.replace("//", "//a:secret@"), "--microphone", rig.MICROPHONE
    live = edgebayes("live", tmp_path / "m.ebm", *sensors, "--web-port", 0)
    url = rig.wait_until(lambda: re.search(r"http://127.0.0.1:\d+/", "".join(live.errors)))[0]
    page, complaints = browser.new_page(), []
    page.on("pageerror", lambda error: complaints.append(error))
    page.goto(url)

    expect(page.locator("#label")).to_have_text(MARKUP)
    expect(page.locator("#verdict")).to_have_text("certain · 100%")
    expect(page.locator(".modality .badge")).to_have_text(["counts", "counts"])
    expect(page.locator("#events")).to_contain_text(f"{MARKUP} since")
    expect(page.locator("#level")).to_have_text(re.compile(r"-1[34] dB"))
    expect(page.locator("#picture")).to_be_visible()
    red, green, *_ = page.locator("#picture").evaluate(MIDDLE_PIXEL)
    assert red > 150 > 50 > green
    assert page.locator("#markup").count() == 0 and "secret" not in page.content()

    camera.kill()
    expect(page.locator(".modality .badge")).to_have_text(["disconnected", "counts"])
    expect(page.locator("#no-picture")).to_be_visible()
    live.process.terminate()
    expect(page.locator("#verdict")).to_have_text("not certain")
    assert not complaints


@pytest.fixture
def board(toy_model):
    board = Board(toy_model)
    board.picture()
    board.add(Frame(0, 1, lambda: toy.picture("red")))
    return board


def status(url, **headers):
    address = urlsplit(url)
    connection = http.client.HTTPConnection(address.netloc)
    connection.request("GET", address.path, headers=headers)
    return connection.getresponse().status


def test_another_site_cannot_show_the_picture(browser, board):
    with WebPage(board) as web:
        page = browser.new_page()
        page.context.route("**/other", lambda it: it.fulfill(body="", content_type="text/html"))
        page.goto(web.url.replace("127.0.0.1", "localhost") + "other")
        load = """url => new Promise(done => Object.assign(new Image(), {
            onload: () => done(true), onerror: () => done(false), src: url }))"""
        board.picture = lambda: rig.jpeg(toy.picture("red"))
        assert page.evaluate(load, "/picture") is True
        assert page.evaluate(load, f"{web.url}picture") is False


def test_by_default_it_answers_only_on_loopback_and_to_its_own_name(board):
    with WebPage(board) as web:
        assert status(f"{web.url}state") == status(web.url, Host="localhost:9000") == 200
        assert status(f"{web.url}state", Host="site.example") == 403
        assert status(f"{web.url}state", **{"Sec-Fetch-Site": "same-site"}) == 403
        assert web._server.server_address[0] == "127.0.0.1"


def test_on_another_address_it_needs_its_secret(board):
    with WebPage(board, "127.0.0.2") as web:
        assert status(f"{web.url}state") == 200
        assert status(f"http://{urlsplit(web.url).netloc}/state") == 403


def test_a_taken_port_is_a_clear_error(board):
    with WebPage(board) as web, pytest.raises(eb.DeviceError, match="already in use"):
        WebPage(board, port=urlsplit(web.url).port)


def test_an_unwatched_page_converts_no_frames(toy_model):
    Board(toy_model).add(Frame(0, 1, lambda: pytest.fail("converted")))
