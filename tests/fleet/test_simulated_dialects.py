"""`evalfleet simulate` counts, caps and refuses as each provider does."""

import httpx2
import pytest

from evalfleet.simulator import replies


def ask(simulated, text="Hello", key="k", **params):
    body = {"model": "m", "messages": [{"role": "user", "content": text}], **params}
    return httpx2.post(f"{simulated.url}/chat/completions", json=body, headers={"authorization": f"Bearer {key}"})


@pytest.mark.parametrize(
    ("dialect", "is_counted", "is_capped", "bad_key"),
    [("openai", True, True, 401), ("gemini", False, True, 400), ("xai", False, False, 400)],
)
def test_hidden_reasoning_is_billed_and_another_key_is_refused(simulate, dialect, is_counted, is_capped, bad_key):
    simulated = simulate("--dialect", dialect, "--reasoning-tokens", "1000", "--api-key", "k")
    usages = [ask(simulated, text).json()["usage"] for text in ("one", "two", "one")]
    billed = [usage["total_tokens"] - usage["prompt_tokens"] for usage in usages]
    assert billed[0] == billed[2] != billed[1]
    assert all(500 <= tokens <= 1510 for tokens in billed)
    assert (usages[0]["completion_tokens"] == billed[0]) is is_counted
    assert simulated.stats["output_tokens"] == sum(billed)

    capped = ask(simulated, max_tokens=100).json()
    assert (capped["usage"]["total_tokens"] - capped["usage"]["prompt_tokens"] == 100) is is_capped
    assert capped["choices"][0]["finish_reason"] == ("length" if is_capped else "stop")

    assert ask(simulated, key="other").status_code == bad_key
    assert simulated.stats["bad_keys"] == 1


@pytest.mark.parametrize("size", [1, 100_000])
def test_media_is_not_billed_by_the_length_of_its_base64(size):
    url = f"data:image/png;base64,{'QUJD' * size}"
    sound = {"type": "input_audio", "input_audio": {"data": "QUJD" * size, "format": "wav"}}
    for block in ({"type": "image_url", "image_url": {"url": url}}, sound):
        asked = [{"role": "user", "content": [block]}]
        assert 1000 < replies.chat({"messages": asked})["usage"]["prompt_tokens"] < 1050
        assert 1000 < replies.responses({"input": asked})["usage"]["input_tokens"] < 1050
    assert replies.chat({"messages": [{"role": "user", "content": url}]})["usage"]["prompt_tokens"] > size
