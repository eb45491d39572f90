# ruff: noqa: F811
import re
import subprocess

import pytest
from playwright.sync_api import expect

from footfall import FootfallError
from tests.support.processes import BIN, build_clean_environment
from tests.web.browser import browser, open_counter, page  # noqa: F401
from tests.web.support import MARKUP, MAY_2015

DAY = 86400
IS_UNCLIPPED = """elements => elements.length > 0 && elements.every(element => {
    const range = new Range();
    range.selectNodeContents(element);
    const [text, box] = [range.getBoundingClientRect(), element.getBoundingClientRect()];
    return text.width > 0 && text.left >= box.left - 1 && text.right <= box.right + 1;
})"""


@pytest.fixture
def replayed_counter(client, name):
    """Its minutes from 12:00 on had 1, 2, 9, 4 and 3 users."""
    client.create(name, bucket=60, window=60, clock="event")
    for minute, user_count in enumerate([1, 2, 9, 4, 3]):
        client.record_many(name, range(user_count), at=MAY_2015 + 60 * minute + 30, key="eu")
    return name


@pytest.fixture
def tagged_counter(client, name):
    """From Thursday 7 May 2015 it had users 0-9, 5-14, 8-11 and 0-3. Users below 3 are in eu."""
    client.create(name, bucket=3600, max_window=32 * DAY, grace=60 * DAY, clock="event")
    for day, users in enumerate([range(10), range(5, 15), range(8, 12), range(4)]):
        tags = {"region": ["eu" if user < 3 else MARKUP for user in users], "platform": "pc"}
        client.record_many(name, users, at=MAY_2015 + day * DAY, tags=tags)
    return name


@pytest.fixture
def payments(client, name):
    client.create(name, kind="events")
    client.add_many(
        name, ["card-1", "card-1", "card-2"], value=[12.345, 1.004, 7], item=["Oslo", "Lima", "Oslo"]
    )
    return name


def get_page_width(page):
    return page.evaluate("document.documentElement.scrollWidth")


def test_empty_server_shows_instructions_and_then_the_first_counter(page, site, client, name):
    page.goto(site.http_url)
    expect(page.get_by_text("footfall create online")).to_be_visible()
    client.create(name, kind="fixed")
    expect(page.locator("#number")).to_have_text("0")
    client.record_many(name, range(1234))
    client.record(name, "late", at=1)
    with pytest.raises(FootfallError):
        client.flush()
    expect(page.locator("#number")).to_have_text("1,234")
    expect(page.locator("#peak .metric")).to_have_text("1,234")
    expect(page.locator("#refusals")).to_contain_text("out_of_order")
    expect(page.locator("#empty")).to_be_hidden()


def test_keyboard_and_pointer_operate_the_chart_and_the_window(page, open_counter, replayed_counter):
    open_counter(replayed_counter)
    expect(page.locator("#description")).to_contain_text("7 May 2015")
    expect(page.locator("#accuracy")).to_have_text("exact")
    expect(page.locator("#peak")).to_have_text("9peak at 7 May 2015, 12:03:00")
    page.locator("#history-chart .peak").hover(force=True)
    expect(page.locator("#history .tooltip")).to_have_text("9 users7 May 2015, 12:03:00")
    page.get_by_role("link", name=replayed_counter).focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    for key, user_count in [("End", 3), ("ArrowLeft", 4), ("Home", 1), ("ArrowRight", 2), ("p", 9)]:
        page.keyboard.press(key)
        expect(page.locator("#history .tooltip b")).to_contain_text(str(user_count))
        expect(page.get_by_role("slider")).to_have_attribute(
            "aria-valuetext", re.compile(f"^{user_count} user")
        )
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#number")).to_have_text("9")
    expect(page.locator("#groups li")).to_have_text("eu9")
    expect(page.get_by_role("radio", name="5m", exact=True)).to_be_focused()
    page.reload()
    expect(page.get_by_role("radio", name="5m", exact=True)).to_be_checked()


def test_tag_filter_applies_to_every_panel_and_survives_a_reload(page, open_counter, tagged_counter):
    open_counter(tagged_counter)
    expect(page.locator("#peak .metric")).to_have_text("10")
    value = page.get_by_role("group", name="region").get_by_role("button", name="eu")
    value.press("Space")
    expect(value).to_have_attribute("aria-pressed", "true")
    expect(value).to_be_focused()
    page.reload()
    for selector in ("#number", "#peak .metric", "#actives-week .metric", "#retention tbody td >> nth=0"):
        expect(page.locator(selector)).to_have_text("3")
    expect(page.get_by_role("group", name="platform").locator("li")).to_have_text("pc3")
    page.get_by_role("button", name="<img").click()
    expect(page.locator("#number")).to_have_text("4")
    page.get_by_role("button", name="Remove the filter region: eu").click()
    expect(page.locator("#number")).to_have_text("1")
    assert page.locator("main img").count() == 0


def test_actives_and_retention_follow_the_calendar(page, open_counter, tagged_counter):
    page.set_viewport_size({"width": 390, "height": 3000})
    open_counter(tagged_counter)
    expect(page.locator("#actives-summary .metric")).to_have_text(["4", "15", "15"])
    rows = page.locator("#retention tbody tr")
    expect(rows.nth(0).locator("td")).to_have_text(["15", "47%", "20%"])
    expect(rows.nth(1).locator("> *")).to_have_text([re.compile("Thu,? 7 May"), "10", "50%", "20%"])
    assert get_page_width(page) == 390
    page.get_by_label("Time zone").select_option("Pacific/Auckland")  # 12:00 UTC is the next day there
    expect(rows.nth(1).locator("th")).to_contain_text("8 May")
    expect(page.locator("#actives-summary .metric")).to_have_text(["4", "4", "15"])
    page.get_by_role("radio", name="active").check()
    page.get_by_role("radiogroup", name="Period", exact=True).get_by_label("week").check()
    page.reload()
    expect(rows.nth(2).locator("td").first).to_have_text("10")
    expect(page.locator("#actives-chart .column")).to_have_count(2)


def test_fixed_counter_shows_todays_peak_after_users_leave(page, open_counter, client, name):
    client.create(name, kind="fixed", window=60, clock="event")
    client.record_many(name, range(501), at=MAY_2015 + 1)
    client.record(name, 0, at=MAY_2015 + 3600)
    open_counter(name)
    expect(page.locator("#number")).to_have_text("1")
    expect(page.locator("#peaks .metric")).to_have_text(["501", "501"])


def test_names_and_keys_are_text_and_can_be_looked_up(page, open_counter, client):
    client.create(MARKUP, kind="events")
    keys = [MARKUP] * 3 + [b"\xff"] * 2 + [2**63 + 1]
    client.add_many(MARKUP, keys, value=[1, 2, 3, 10, 20, 7], item=MARKUP)
    open_counter(MARKUP)
    expect(page.locator("#groups .text:visible")).to_have_text([MARKUP, "\\xff", "9223372036854775809"])
    total = page.locator("#stats [data-label=Sum]").last
    expect(total).to_have_text("6")
    expect(page.locator("#events [data-label=Item]")).to_have_text([MARKUP] * 3)
    page.get_by_role("button", name="\\xff").press("Enter")
    expect(total).to_have_text("30")
    page.reload()
    expect(total).to_have_text("30")
    page.get_by_label("Key", exact=True).fill("9223372036854775809 ")
    page.get_by_role("button", name="Look up").click()
    expect(total).to_have_text("7")
    assert page.locator("main img").count() == 0


def test_key_details_equal_the_command_line_and_fit_a_phone(page, site, open_counter, payments):
    page.set_viewport_size({"width": 390, "height": 2000})
    open_counter(payments, key="card-1 ")
    expect(page.locator("#events [data-label=Value]")).to_have_text(["1.004", "12.345"])
    command = [BIN / "footfall", "stats", payments, "card-1"]
    output = subprocess.check_output(
        command, env=build_clean_environment(FOOTFALL_SERVER=site.address), text=True
    )
    expected = dict(zip(*(line.split() for line in output.splitlines()), strict=True))
    for label in ("Sum", "Min", "Mean", "Max"):
        cell = page.locator(f"#stats [data-label={label}]").last
        expect(cell).to_have_text(expected[label.upper()])
        expect(cell).to_be_in_viewport(ratio=1)
    assert get_page_width(page) == 390


def test_forgotten_default_key_leaves_the_page(page, open_counter, client, payments):
    open_counter(payments)
    expect(page.locator("#key-name")).to_have_text("card-1")
    client.forget(payments, "card-1")
    expect(page.locator("#key-name")).to_have_text("card-2")
    assert "card-1" not in page.content()


def test_window_switch_of_an_events_counter_is_with_the_top_keys(page, open_counter, payments):
    open_counter(payments)
    page.locator("#breakdown").get_by_role("radio", name="1m", exact=True).check()
    expect(page.locator("#breakdown-unit")).to_have_text("events in 1m")
    expect(page.locator("#overview").get_by_role("radio")).to_have_count(0)


def test_offline_selection_shows_a_message_and_no_stale_data(page, open_counter, payments):
    open_counter(payments, key="card-1")
    expect(page.locator("#stats")).to_be_visible()
    expect(page.locator("#groups")).to_be_visible()
    page.context.set_offline(True)
    expect(page.locator("#connection")).to_have_text("Offline")
    expect(page.locator("#stats")).to_be_visible()
    page.get_by_role("radio", name="1m", exact=True).check()
    page.get_by_label("Key", exact=True).fill("card-2")
    page.keyboard.press("Enter")
    for panel, data_selector in [("#breakdown", "#groups"), ("#key-details", "#stats")]:
        expect(page.locator(f"{panel} > .status")).to_contain_text("not answering")
        expect(page.locator(data_selector)).to_be_hidden()
    page.set_viewport_size({"width": 390, "height": 500})
    page.locator("#details").scroll_into_view_if_needed()
    expect(page.locator("#banner")).to_be_in_viewport(ratio=1)
    page.context.set_offline(False)
    page.locator("#key-details").scroll_into_view_if_needed()
    expect(page.locator("#stats [data-label=Sum]").last).to_have_text("7")


@pytest.mark.parametrize("width", [320, 390, 1280])
def test_long_names_and_keys_are_shown_whole(page, open_counter, client, name, width):
    names = [f"production.eu-west-1.{name}.{suffix}" for suffix in ("daily", "w" * 200)]
    for counter in names:
        client.create(counter, kind="sketch", max_window=30 * DAY, bucket=300)
    client.record_many(names[1], range(20_000), key=["k" * 1023 + "1", "k" * 1023 + "2"] * 10_000)
    page.set_viewport_size({"width": width, "height": 3000})
    open_counter(names[1])
    expect(page.locator("#accuracy")).to_have_text(re.compile(r"estimate ±0\.\d\d%"))
    expect(page.locator("#groups li")).to_have_count(2)
    expect(page.locator("#counter-list .text")).to_have_text(names)
    assert page.locator("#name, #counter-list .text, #groups li .text").evaluate_all(IS_UNCLIPPED)
    assert get_page_width(page) == width


def test_colours_follow_the_colour_scheme(page, site):
    page.goto(site.http_url)
    light_colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).not_to_have_css("background-color", light_colour)


def test_all_of_200_counters_can_be_browsed_and_enter_opens_a_match(page, site, client):
    names = [f"shard-{index:03}" for index in range(200)]
    for counter in names:
        client.create(counter)
    page.goto(site.http_url)
    for start in range(0, 200, 12):
        expect(page.locator("#counter-list .text")).to_have_text(names[start : start + 12])
        page.get_by_role("button", name="Next").press("Enter")
    page.get_by_role("searchbox").fill("SHARD-139")
    page.keyboard.press("Enter")
    expect(page.locator("#name")).to_have_text("shard-139")
    client.drop("shard-139")
    expect(page.locator("#live > .status")).to_contain_text("shard-139")
    expect(page.locator("#number")).to_be_hidden()
    expect(page.locator("#details")).to_be_hidden()


def test_only_visible_panels_are_polled(page, open_counter, replayed_counter):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.set_viewport_size({"width": 390, "height": 600})
    page.clock.install()
    open_counter(replayed_counter)
    expect(page.locator("#peak")).to_be_visible()
    assert not [url for url in urls if "view/breakdown" in url]
    page.locator("#breakdown").scroll_into_view_if_needed()
    expect(page.locator("#groups li")).to_have_count(1)

    set_hidden = """value => {
        Object.defineProperty(document, "hidden", { value, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    count_fetches = """() => {
        const originalFetch = fetch;
        self.fetchCount = 0;
        fetch = (...parameters) => (fetchCount++, originalFetch(...parameters));
    }"""
    page.evaluate(set_hidden, True)
    page.evaluate(count_fetches)
    page.clock.run_for(60_000)
    assert page.evaluate("fetchCount") == 0
    page.evaluate(set_hidden, False)
    assert page.evaluate("fetchCount") > 0
