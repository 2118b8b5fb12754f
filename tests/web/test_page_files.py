"""The page's files come with few round trips, and a browser may keep them."""

import re


def test_the_first_view_is_preloaded_and_kept_and_the_other_views_are_not_sent(api):
    index = api.http.get(f"{api.address}/")
    named = {path.split("/", 3)[3]: path for path in re.findall(r'"(/static/[^"]+)"', index.text)}
    assert {"vendor/ui.js", "app/app.js", "app/board/card.js"} <= named.keys()
    assert not [name for name in named if re.search("markdown|layout|diff|inbox|drawer/|settings/", name)]
    answers = {name: api.http.get(api.address + path) for name, path in named.items()}
    assert all("immutable" in answer.headers["Cache-Control"] for answer in answers.values())
    assert "@import" not in answers["styles/index.css"].text and ".card {" in answers["styles/index.css"].text
    missing = api.http.get(api.address + named["app/app.js"] + "x")
    assert index.headers["Cache-Control"] == missing.headers["Cache-Control"] == "no-cache"
