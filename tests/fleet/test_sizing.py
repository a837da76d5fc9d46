"""Media is not counted as the text of its base64: not for `tpm`, the budget, or a forecast."""

import pytest

from evalfleet_worker.llm.sizing import size_of

DATA = "QUJD" * 250_000
URL = f"data:image/png;base64,{DATA}"
PICTURE = {"type": "image_url", "image_url": {"url": URL}}
INPUT_IMAGE = {"type": "input_image", "image_url": URL}
MODELS = {name: {"model": name, "price": {"input": 1, "output": 1}, "tpm": 200_000} for name in ("writer", "grader")}


def asking(*blocks):
    return [{"role": "user", "content": [{"type": "text", "text": "What is this?"}, *blocks]}]


@pytest.mark.parametrize(
    "body",
    [
        {"messages": asking(PICTURE)},
        {"messages": [{"role": "tool", "tool_call_id": "1", "content": [PICTURE]}]},
        {"input": asking(INPUT_IMAGE)},
        {"input": [{"type": "function_call_output", "call_id": "1", "output": [INPUT_IMAGE]}]},
        {"input": [{"type": "computer_call_output", "output": {"type": "computer_screenshot", "image_url": URL}}]},
        {"input": [{"type": "image_generation_call", "result": DATA}]},
        {"messages": asking({"type": "input_audio", "input_audio": {"data": DATA, "format": "mp3"}})},
    ],
)
def test_an_image_or_a_minute_of_audio_is_a_few_thousand_tokens(body):
    size = size_of(body)
    assert 1400 < size.tokens < 1600 and 5000 < size.max_input_tokens < 7000


def test_a_file_is_not_text_unless_it_is():
    def tokens(mime):
        return size_of(
            {"messages": asking({"type": "file", "file": {"file_data": f"data:{mime};base64,{DATA}"}})}
        ).tokens

    assert tokens("application/pdf") < 10_000 and tokens("text/plain") > 180_000
    assert size_of({"messages": [{"role": "user", "content": URL}]}).tokens > 250_000


def test_the_model_that_counts_images_highest_reserves_for_that():
    assert size_of({"model": "gpt-4o-mini-2024-07-18", "messages": asking(PICTURE)}).max_input_tokens > 48_169


def test_the_arguments_of_a_tool_call_count_beside_the_text():
    call = {"id": "1", "type": "function", "function": {"name": "save", "arguments": "x " * 2000}}
    assert size_of({"messages": [{"role": "assistant", "content": "Saving.", "tool_calls": [call]}]}).tokens > 1000


def test_images_stall_neither_a_small_budget_nor_a_token_limit(project, provider):
    keys = {"models": MODELS, "target": {"model": "writer"}, "judge": "grader", "evaluators": ["relevance"]}
    summary = project.run([{"query": asking(PICTURE)}], budget=0.03, **keys).json
    assert (summary["status"], summary["items"]["errored"], len(provider.requests)) == ("completed", 0, 2)
    assert URL in str(provider.requests_to("grader")[0].body)


def test_a_forecast_does_not_grow_with_the_length_of_an_image(project, provider):
    provider.reply = lambda _: "A dot."
    small = {"type": "image_url", "image_url": {"url": URL[:4022]}}
    file = project.experiment([{"query": asking(each)} for each in (small, PICTURE)], target={"model": "writer"})
    assert project.cli("check", file, "--json").json["forecast"]["input_tokens"] == 20
