"""The ring page, in headless Chromium."""

import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from ring import Ring
from tests.support.processes import free_port, require
from tests.support.proxy import Proxy

MARKUP = "<img/src=x/onerror=alert(1)><b>&amp;"
TOKEN = "s3cret"


@pytest.fixture(scope="module")
def browser():
    chromium = require("chromium", "chromium")
    with sync_playwright() as playwright:
        expect.set_options(timeout=20_000)
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture(scope="module")
def shared_proxy():
    handoff = {"listen": f"127.0.0.1:{free_port()}"}
    with Proxy(admin={"token": TOKEN}, handoff=handoff) as proxy:
        proxy.session.headers["Authorization"] = f"Bearer {TOKEN}"
        yield proxy
        assert "Traceback" not in proxy.log


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page()


@pytest.fixture
def page(tab, proxy):
    """The page, with the token given. No script may fail, nor break the page's policy."""
    faults = []
    tab.on("pageerror", lambda error: faults.append(str(error)))
    tab.on("console", lambda line: line.type == "error" and faults.append(line.text))
    tab.goto(proxy.admin_url)
    if not tab.evaluate("sessionStorage.length"):
        give_token(tab, TOKEN)
    expect(tab.locator("#nodes tbody tr")).to_have_count(3)
    yield tab
    # Chromium also logs each refusal from the API.
    assert not [fault for fault in faults if "status of 4" not in fault]


def give_token(page, token):
    page.get_by_label("Token", exact=True).fill(token)
    page.keyboard.press("Enter")


def row(page, name):
    return page.locator("#nodes tr", has=page.get_by_title(name, exact=True))


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def test_the_token_is_asked_for_until_it_is_right(page):
    page.evaluate("sessionStorage.clear()")
    page.reload()
    give_token(page, "wrong")
    expect(page.get_by_text("That is not the token.")).to_be_visible()
    expect(page.locator("main")).to_be_hidden()
    give_token(page, TOKEN)
    expect(page.locator("#serving")).to_have_text("3/3")


def test_a_node_is_added_after_a_preview_of_what_is_in_the_form(page, proxy, addresses):
    press(page, "Add node")
    page.get_by_label("Address").fill("nowhere")
    press(page, "Preview")
    expect(page.locator("#change-error")).to_contain_text("'nowhere' is not an address")
    page.get_by_label("Address").fill(addresses[3])
    page.get_by_label("Name").fill("d")
    for weight in (1, 2):
        page.get_by_label("Weight").fill(str(weight))
        press(page, "Preview")
        moved = Ring({"a": 1, "b": 1, "c": 1, "d": weight}).shares()["d"]
        expect(page.locator("#preview")).to_contain_text(f"{moved:.1%} of keys would change owner")
    assert "d" not in proxy.nodes()
    press(page, "Add")
    expect(row(page, "d")).to_contain_text("joining")
    assert proxy.nodes()["d"]["weight"] == 2


def test_a_drain_shows_its_progress_and_can_be_stopped(page, proxy):
    press(row(page, "b"), "Drain")
    press(page.locator("#change"), "Drain")
    expect(row(page, "b")).to_contain_text("draining")
    expect(page.locator("#transition")).to_contain_text("10 min left")
    press(row(page, "b"), "Keep")
    press(page.locator("#change"), "Keep")
    expect(row(page, "b")).not_to_contain_text("draining")


def test_a_removal_whose_preview_is_out_of_date_is_previewed_again(page, proxy):
    press(row(page, "a"), "Remove")
    expect(page.locator("#preview strong")).to_have_text(f"{Ring(list('abc')).shares()['a']:.1%}")
    proxy.remove("c")
    press(page.locator("#change"), "Remove")
    expect(page.locator("#change-error")).to_contain_text("nothing was done")
    expect(page.locator("#preview strong")).to_have_text(f"{Ring(list('ab')).shares()['a']:.1%}")
    assert "a" in proxy.nodes()
    press(page.locator("#change"), "Remove")
    expect(page.locator("#nodes .node")).to_have_text(["b"])


def test_a_key_is_drawn_with_its_owner_even_where_the_ring_wraps(page):
    ring = Ring(list("abc"))
    keys = sorted((f"/k?n={n}&a b" for n in range(20_000)), key=ring.position)
    for key in (keys[0], keys[10_000], keys[-1]):
        page.get_by_label("Where does a key land?").fill(key)
        sentence = f"{key} lands at {ring.position(key):.6f} and belongs to {ring.owner(key)}."
        expect(page.locator("#location")).to_contain_text(sentence)
        expect(page.locator("#lens path.owned:not(.passed)")).to_have_text([ring.owner(key)])


def test_traffic_and_health_are_live_and_markup_stays_text(page, proxy, addresses):
    proxy.add(MARKUP, addresses[4])
    proxy.add("dead", f"127.0.0.1:{free_port()}")
    key = proxy.key_owned_by(MARKUP, prefix=f"/{MARKUP}")
    with proxy.client() as client:
        for _ in range(100):
            client.get(key)
    expect(page.locator("#rate")).to_have_text(re.compile("[1-9]"))  # It lasts for ten seconds.
    # The press outlasts a refresh of the rows.
    page.locator("#hot-keys").get_by_role("button", name=key, exact=True).click(delay=1200)
    expect(page.locator("#location b")).to_have_text(MARKUP)
    expect(row(page, "dead")).to_contain_text(re.compile("down.*refused"))
    press(row(page, MARKUP), "Remove")
    expect(page.locator("#preview")).to_contain_text(MARKUP)
    expect(page.locator("main img, dialog img")).to_have_count(0)
    press(page.locator("#change"), "Remove")
    expect(row(page, MARKUP)).to_have_count(0)


def test_one_pool_is_shown_without_links_or_a_name(page, proxy):
    expect(page.locator("#pools")).to_be_hidden()
    assert (page.url, page.title()) == (f"{proxy.admin_url}/", "ringproxy")


@pytest.fixture
def pooled(run, addresses):
    """No pool is named `default`, and both have a node named a."""
    pools = {
        "pages": {"nodes": [f"a={addresses[0]}", f"b={addresses[1]}"]},
        "static": {"nodes": [f"a={addresses[2]}", f"dead=127.0.0.1:{free_port()}"]},
    }
    proxy = Proxy()
    for name in ("listen", "nodes", "upstream"):
        del proxy.settings[name]
    proxy.configure(pools=pools, listeners=[{"listen": proxy.address, "pool": "pages"}])
    return run(proxy)


@pytest.fixture
def fresh_tab(browser):
    with browser.new_page() as tab:
        faults = []
        tab.on("pageerror", lambda error: faults.append(str(error)))
        yield tab
    assert not faults


def test_each_pool_has_a_link_and_gets_its_own_calls(fresh_tab, pooled, addresses):
    page, links = fresh_tab, fresh_tab.locator("#pools a")
    page.goto(pooled.admin_url)
    expect(links).to_have_text(["pages ● 2/2", "static ● 1/2"])
    expect(page.locator("#nodes .node")).to_have_text(["a", "b"])
    expect(page).to_have_url(f"{pooled.admin_url}/?pool=pages")

    links.last.click(delay=1200)  # The press outlasts a refresh of the links.
    expect(page).to_have_url(f"{pooled.admin_url}/?pool=static")
    expect(page.locator("#pools [aria-current] b")).to_have_text("static")
    expect(row(page, "a")).to_contain_text(addresses[2])
    key = next(key for n in range(99) if Ring(["a", "dead"]).owner(key := f"/{n}") == "dead")
    page.get_by_label("Where does a key land?").fill(key)
    expect(page.locator("#location b")).to_have_text("dead")

    press(row(page, "a"), "Remove")
    expect(page.locator("#change")).to_contain_text("Pool static")
    press(page.locator("#change"), "Remove")
    expect(links).to_have_text(["pages ● 2/2", "static ● 0/1"])
    for pool, names in {"pages": ["a", "b"], "static": ["dead"]}.items():
        assert [
            node["name"] for node in pooled.call("GET", f"/nodes?pool={pool}")["nodes"]
        ] == names


def test_a_pool_that_never_was_or_is_removed_is_said_to_be_missing(fresh_tab, pooled):
    page, trouble = fresh_tab, fresh_tab.locator("#trouble")
    page.goto(f"{pooled.admin_url}/?{urlencode({'pool': MARKUP})}")
    expect(trouble).to_contain_text(f"There is no pool named “{MARKUP}”")
    expect(page.locator("main")).to_be_hidden()

    page.get_by_role("link", name="static").click()
    press(page, "Add node")
    pooled.configure(pools={"pages": pooled.settings["pools"]["pages"]})
    pooled.restart()
    expect(trouble).to_contain_text("There is no pool named “static”")
    expect(page.locator("main")).to_be_hidden()
    expect(page.locator("#change")).to_be_hidden()

    page.get_by_role("link", name="pages").click()
    expect(page.locator("#serving")).to_have_text("2/2")
    expect(page.locator("#pools")).to_be_hidden()


def test_the_page_needs_no_token_and_cannot_be_framed(proxy):
    response = proxy.admin("GET", "/", headers={"Authorization": None})
    policy = response.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert proxy.admin("GET", "/static/..%2Fpage.py").status_code == 404
