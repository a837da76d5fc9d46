"""A search covers what a row shows, finds the same rows everywhere, and marks what it found."""

import json

from playwright.sync_api import expect

from evalfleet_collector.present import matches
from evalfleet_collector.store.rows import ItemRow
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.examples import Example
from pages.rows_views import both_views, fits_a_phone, listed

SYSTEM = "You are Zephyr."
FILLER = "lorem ipsum " * 600
REPLIES = {
    "plain": "It ships on\nFriday, 100% [sure].",
    "russian": "Доставка в Москву",
    "greek": "Η ΟΔΟΣ είναι κλειστή",
    "german": "Die Straße nach İzmir",
    "escaped": json.dumps({"city": "北京", "note": "Привет 🙂"}),
    "long": f"{FILLER}a needle {FILLER}",
}
SEARCHES = {
    **dict.fromkeys(["zephyr", "system", "role", "response", "reference", "higher_is_better", "u5317", "_"], ""),
    **dict.fromkeys(["ON friday", "100% [sure]", "%", "plain", "gold", "sarcastic"], "plain"),
    **dict.fromkeys(["МОСКВУ", "доставка В", "expected 1"], "russian"),
    **dict.fromkeys(["οδος", "ΚΛΕΙΣΤΉ"], "greek"),
    **dict.fromkeys(["STRASSE", "straße", "izmir"], "german"),
    **dict.fromkeys(["北京", "пРИВЕТ", "🙂", '"city": "北'], "escaped"),
    "needle": "long",
    "ask": " ".join(sorted(REPLIES)),
}


def run(project, provider):
    def reply(request):
        if request.body["model"] == "grader":
            return json.dumps({"reasoning": "Sarcastic." if "Friday" in request.text else "Fine.", "score": 4})
        return REPLIES[request.text.split()[-1]]

    provider.reply = reply
    rows = [{"id": name, "query": f"Ask {name}", "reference": f"expected {n}"} for n, name in enumerate(REPLIES)]
    rows[0]["user"] = {"tier": "gold"}
    keys = {"target": {"model": "m", "system": SYSTEM}, "judge": "grader", "evaluators": ["f1", "relevance"]}
    assert project.run(rows, **keys).code == 0


def test_the_terminal_and_the_api_find_the_same_on_either_database(project, provider, any_store, client_for):
    run(project, provider)
    client = client_for()
    for text, expected in SEARCHES.items():
        rows = client.get("/api/experiments/trial/rows", params={"q": text}).json()["rows"]
        assert sorted(row["example_id"] for row in rows) == expected.split(), text
    for text in ("zephyr", "sarcastic", "пРИВЕТ"):
        assert listed(project, "--search", text) == SEARCHES[text].split()
    assert "a needle lorem" in project.cli("rows", "trial", "--search", "needle").stdout


def test_a_report_and_a_page_find_the_same_and_mark_it(project, provider, site, page):
    run(project, provider)
    for view in both_views(project, site, page):
        for text, expected in list(SEARCHES.items())[:: 3 if view.is_served else 1]:  # the API's test has them all
            assert sorted(view.filter(text)) == expected.split(), text
            assert view.rows.locator(".found mark").first.is_visible() == bool(expected), text

        view.filter("SARCASTIC")
        expect(view.rows.locator(".found")).to_have_text("Found in relevance: Sarcastic.")
        expect(view.open("plain").locator("mark")).to_have_text("Sarcastic")
        view.filter("needle")  # in the part of the answer that a list leaves out
        expect(view.rows.locator(".found mark")).to_have_text("needle")
        assert fits_a_phone(page)
        view.filter("")
        assert page.locator("mark, .found:visible").count() == 0

    view.filter("needle")
    view.open("long").get_by_role("link", name="Open this row in full").click()
    expect(page.locator(".assistant mark")).to_be_in_viewport()


def test_a_recorded_system_prompt_and_a_messages_fields_are_not_searched(project):
    call = {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": json.dumps(["Köln"])}}
    said = [
        {"role": "system", "content": SYSTEM},
        {"role": "user", "content": "Umbrella?"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": "drizzle"},
        {"role": "assistant", "content": "Yes."},
    ]
    shapes = {"list": said, "request": {"messages": said}, "text": json.dumps(said)}
    project.run([{"id": name, "said": shape} for name, shape in shapes.items()], evaluators=["non_empty"])
    for text in ("zephyr", "assistant", "function", "call_1", "content"):
        assert listed(project, "--search", text) == [], text
    for text in ("umbrella", "KÖLN", "weather([", "drizzle"):
        assert listed(project, "--search", text) == sorted(shapes), text


def test_the_fields_beside_a_conversation_are_searched_also_in_a_cell_of_json(project):
    ticket = {
        "subject": "Refund",
        "messages": [{"role": "system", "content": SYSTEM}, {"role": "user", "content": "Hi"}],
    }
    cells = {"object": ticket, "text": json.dumps(ticket)}
    project.run([{"id": id, "query": "q", "said": "a", "ticket": cells[id]} for id in cells], evaluators=["non_empty"])
    assert [listed(project, "--search", text) for text in ("refund", "zephyr")] == [["object", "text"], []]


def test_a_huge_text_leaves_room_in_a_report_for_the_others():
    example = Example(id="one", query="Why?", metadata={"topic": "billing"})
    row = ItemRow(0, 0, example, Answer(response="x" * 10 * matches.MAX_SEARCHED))
    texts = dict(matches.texts_to_search(row))
    assert (texts["query"], texts["topic"], sum(map(len, texts.values()))) == ("Why?", "billing", matches.MAX_SEARCHED)
