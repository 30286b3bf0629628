"""The server's part in a page that reads itself again."""

import re

REFRESH = {"X-Refresh": "1"}


def refresh_of(response):
    return re.search(r'data-refresh="([^"]*)"', response.text)[1]


def test_a_page_refreshes_unless_it_answers_a_post_or_is_costly(admin):
    assert refresh_of(admin.get("/tokens")) == "always"
    assert refresh_of(admin.post("/models/new", {"model": ""})) == "never"
    assert {refresh_of(admin.get(path)) for path in ("/check", "/search", "/grid")} == {"profiles"}


def test_a_refresh_leaves_a_message_to_the_page_that_it_is_meant_for(admin):
    password = "a lighthouse keeps watch"
    admin.post("/account", {"new_password1": password, "new_password2": password})

    assert "Your password is set" not in admin.get("/tokens", headers=REFRESH).text
    assert "Your password is set" in admin.get("/account").text
