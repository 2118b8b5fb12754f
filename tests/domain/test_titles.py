import pytest
from hypothesis import given
from hypothesis import strategies as st
from wcwidth import wcswidth

from orchestrator.domain.titles import short_title, titled_idea

MORE = "and that goes on for a good while " * 5
TOKEN = "ghp_" + "a1B2" * 9


@pytest.mark.parametrize(
    ("idea", "title"),
    [
        ("x " * 49 + "xx", "x " * 49 + "xx"),
        (f"Export invoices as CSV. Customers ask {MORE}", "Export invoices as CSV"),
        (f"Could we export invoices? Customers ask {MORE}", "Could we export invoices?"),
        (f"Hi. Export the invoices of a year, e.g. as CSV, {MORE}", "Hi. Export the invoices of a year, e.g. as CSV…"),
        (f"Export invoices\n\n- as CSV\n- {MORE}", "Export invoices"),
        (f"Export invoices {MORE}", "Export invoices and that goes on for a good while and that goes on for…"),
        (
            f"The deploy of the billing service fails with {TOKEN} {MORE}",
            "The deploy of the billing service fails with…",
        ),
        (f"https://example.org/{'a' * 90} is slow", f"https://example.org/{'a' * 90}…"),
        ("請求書をCSVで出力できるようにする。" + "顧客から何度も頼まれている" * 5, "請求書をCSVで出力できるようにする"),
        ("导出发票" * 20, ("导出发票" * 9)[:35] + "…"),
        ("청구서를 내보내기 " * 10, "청구서를 내보내기 " * 3 + "청구서를 내보내기…"),
    ],
)
def test_a_long_idea_gives_its_first_words(idea, title):
    assert short_title(idea) == title


@given(st.lists(st.sampled_from(["word ", "Ends. ", "so, ", "\n", "发票", "。", "e\u0301 ", "น้ำ", "  "]), max_size=90))
def test_no_word_is_lost_and_a_second_look_changes_nothing(pieces):
    idea = "Go " + "".join(pieces)
    title, body = titled_idea(idea, "The body")
    assert body.endswith("The body") and idea.strip() in (title, body.removesuffix("\n\nThe body"))
    assert wcswidth(title.replace("\n", " ")) <= (100 if title == idea.strip() else 72)
    assert titled_idea(title, body) == (title, body)


def test_words_that_the_page_has_put_in_the_body_are_not_added_again():
    idea = f"Export invoices as CSV. Customers ask {MORE}"
    assert titled_idea(f"{idea[:102]}…", idea) == ("Export invoices as CSV", idea)
