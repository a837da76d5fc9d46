"""`choice`: the option that an answer settles on, and the forms that options and references take."""

import pytest

from evalfleet_shared.errors import Refused
from evalfleet_shared.records.answers import Answer
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.checks.choices import reading
from evalfleet_worker.evaluators.checks.choices.options import Options, options_in_text

CITIES = ["London", "Paris", "Rome", "New York"]
QUERY = "Which is in France?\nA. London\nB. Paris\nC. Rome\nD. New York\nAnswer with (A), (B), (C) or (D)."

# The answers that choose each letter, whether or not the options' texts are known. "" is no choice.
BY_LETTER = {
    "B": [
        *(
            "B",
            "b",
            " B.\n",
            "(b)",
            "B)",
            "[B]",
            "[[B]]",
            "**B.**",
            "*B*",
            "__B__",
            "`B`",
            '"B"',
            "'b'",
            "Ｂ",
            "（Ｂ）",
        ),
        *(r"\boxed{B}", r"So $\boxed{\text{(B)}}$.", r"\[ \boxed{\textbf{B}} \]", "<answer>b</answer>", "#### B"),
        *("Answer: B", "answer: b", "**Answer:** B", "**Answer**: **B**", "ANSWER - B", "## Final answer\n\nB"),
        *("Option B", "The correct option is B.", "The answer is option (B), as A is too far.", "I'd go with B"),
        *("The answer to this question is B", "The answer is, I think, B.", "I think B.", "It's B", "A: (B)"),
        *("B. Paris", "B) Paris", "(B) Paris is the one.", "B: Paris", "B, because A is in England.", "Paris (B)"),
        *("B is correct.", "Option B fits best.", "B is the best answer; C is a distractor.", "The capital is (B)."),
        *('{"answer": "B"}', "{'answer': 'b'}", 'Here: {"final_answer": "B"}', '{"result": {"choice": "B"}}'),
        '```json\n{"answer": "B", "why": "Some say the answer is A. The answer is C for Italy."}\n```',
        *("答案是B", "答案：B。", "故选B", "正确答案为 B 选项", "正解はBです", "정답은 B입니다", "Ответ: B", "उत्तर: B"),
        *("La réponse est B.", "La bonne réponse est la B", "La respuesta correcta es B", "Die Antwort lautet B."),
        *("A resposta correta é B.", "A city in France is wanted. I pick B.", "I believe the answer is B"),
        *("Not A. B.", "It is not A, but B.", "The answer is B, not C.", "B rather than C. So B.", "B (not A)"),
        *("The answer is B, and C is wrong.", "The answer is B. If it were Italy, the answer would be C."),
        *("The answer is A. Wait, that is England. The answer is B.", "Answer: A\nActually, it's B.", "A. No, B."),
        *("The answer is C. Sorry, I meant B.", "A is correct. Hmm, on second thought B is correct."),
        *("Is the answer A? No. The answer is B.", "A or B? The answer is B.", "A is wrong, C is wrong, so B."),
        "A. London is in England.\nB. Paris is in France.\nC. Rome is in Italy.\n\nTherefore, B.",
        "B. Paris\n\nWhy not the others:\nC. Rome is in Italy.\nD. New York is in America.",
        "Answer: B\n\nExplanation:\n- A is in England.\n- C is correct only for Italy.\n- D: too far.",
        *(
            "If I had to guess, I'd say B.",
            "Although A is tempting, the answer is B.",
            "Based on the map, B.",
            "b. Paris",
        ),
        *(
            "The answer is B. Statement B is false, as was asked.",
            "The answer is B, which is false.",
            "Choose option B.",
        ),
        *("The answer is a. Actually, it's b.", "Answer: A. Actually, B is better.", "A is wrong.\nB"),
        "The answer is B. A common wrong answer is A.",
        "The answer is B. Vitamin C is unrelated, as is plan A.",
        "Answer: B\n\nQuestion: Which is in Italy?\nAnswer: C",
        "After comparing them all, the city in France is **B. Paris**.",
        "Among the options, **B** is the only French city.",
        "Let me think.\n\n**B. Paris**\n\nIt lies on the Seine.",
    ],
    "A": [
        *(
            "A",
            "a",
            "A.",
            "Answer: A",
            "The answer is A because it is.",
            "The answer is A given the map.",
            "A is correct",
        ),
        *("Answer: A\nA city was asked for.", "A. London\n\nB is wrong.\nC is wrong.", "A: London", "I choose A"),
    ],
    "": [
        *(
            "A city in France.",
            "The answer is a city.",
            "Answer: A large city",
            "I do not know.",
            "Answer: I am unsure",
        ),
        *("not B", "It isn't B.", "The answer is not B.", "I don't think the answer is B.", "B is incorrect."),
        *("The answer is B. Wait, B is wrong.", "I would not choose B.", "Neither A nor B.", "B?", "Is it B?"),
        *("If the answer is B, then", "Let us look at option B first. It", "Option B says that", "B cells make them."),
        *("(B) says it is in France, while", "A: Let me think step by step. The", "Plan B failed.", "P(B) is 0.5"),
        *("A. London\nB. Paris\nC. Rome\nD. New York", "(A) London (B) Paris (C) Rome", "A\nB\nC\nD"),
        *("Answer:\nA. London is in England.\nB. Paris is in", "The options are A, B, C and D. Let me", "U.S.A."),
        *("A or B", "a or b", "The answer is A or B.", "Answer: B/C", "Either (A) or (B).", "Answer: B, C", "A and B"),
        *("The answer is B, or maybe C.", r"\boxed{A} or \boxed{B}", '{"answer": ["A", "B"]}', "答案是A或B", "AB"),
        *("A is correct. B is correct.", '{"A": 0.1, "B": 0.9}', "The answer is B. Actually, it is B or C."),
        *(
            "Anything but B.",
            "I doubt the answer is B.",
            "Answer: B\nAnswer: none of them",
            "Answer: B. But B is wrong.",
        ),
        "If it is 1400, the answer is A. If it is 1900, the answer is B.",
        *("Both A and B are correct.", "The answer could be B or C", "It could be A. It could be B."),
    ],
}
BY_TEXT = {
    "B": [
        *("Paris", "paris.", "**Paris**", "The answer is Paris.", "The capital of France is Paris.", "It's Paris!"),
        *("Paris is in France.", "Not London but Paris.", "Paris, not Rome.", '{"answer": "Paris"}', "答案是Paris"),
        "The answer is London. Wait, no, it's Paris. Sorry for that.",
        "London is in England, and Rome is in Italy. So the French city is Paris.",
        "London is in England. Rome is in Italy. Paris is in France. The answer is Paris",
    ],
    "C": ["A) London - incorrect\nB) Paris - incorrect\nC) Rome - correct"],
    "D": ["new  york", r"\boxed{\text{New York}}"],
    "": [
        *(
            "Parisian",
            "Paris is not it, I fear.",
            "Not Paris.",
            "Paris or Rome",
            "London, Paris, Rome",
            "B. Rome",
            "- London\n- Paris\n- Rome",
        ),
        *("London is big and Paris is old.", "Paris is nice, but I do not know.", "Take the cities. Paris is old. The"),
    ],
    "E": ["Answer: E"],
}


def chosen(answer, texts=None):
    letters = reading.chosen_in(answer, Options.listed(texts) if texts else Options({}), prefers_text=False)
    return min(letters) if len(letters) == 1 else ""


@pytest.mark.parametrize(
    ("answers", "texts"), [(BY_LETTER, None), (BY_LETTER, CITIES), (BY_LETTER, [*"ABCD"]), (BY_TEXT, CITIES)]
)
def test_what_an_answer_settles_on(answers, texts):
    wrong = [
        (said, chosen(said, texts))
        for letter, all_ in answers.items()
        for said in all_
        if chosen(said, texts) != letter
    ]
    assert wrong == []


@pytest.mark.parametrize(
    ("texts", "answers"),
    [
        (
            ["2", "12", "2.5", "-2"],
            {"2": "A", "It is 12.": "B", "2.5": "C", r"\boxed{-2}": "D", "22": "", "C) 2.5": "C"},
        ),
        (
            ["2", "12", "5"],
            {"The answer is 2 + 3": "", "2 + 10 = 12": "B", r"\boxed{2\sqrt{3}}": ""},
        ),
        (["B", "A", "AB", "O"], {"A": "A", "(B) A": "B", "A. B": "A", "AB": "C", "The answer is O.": "D"}),
        (["yes", "no"], {"No.": "B", "Yes, there is no doubt.": "A", "No idea.": "", "The answer is no because": "B"}),
        (["x", "y", "Both A and B", "None of the above"], {"Both A and B": "C", "Answer: none of the above": "D"}),
        (["York", "New York", "CO", "Co"], {"New York": "B", "It is York.": "A", "Co": "D", "CO": "C", "co": ""}),
        (["A red fox", "I only", "I and II"], {"Answer: A red fox": "A", "I and II": "C", "I only.": "B"}),
        (["伦敦", "巴黎"], {"法国的首都是巴黎。": "B", "不是巴黎": ""}),
        ([*"qrstuvwxyz"], {"I": "I", "Answer: I": "I", "I think J.": "J", "The answer is I think unclear": ""}),
    ],
)
def test_options_whose_texts_look_like_something_else(texts, answers):
    assert {said: chosen(said, texts) for said in answers} == answers


@pytest.mark.parametrize(
    ("answer", "letter"),
    [
        # What follows a conclusion is its explanation.
        ("The answer is B.\n\nAnswer A is wrong. Answer D describes America.", "B"),
        ("Answer: B. The second-best answer is C.", "B"),
        ("Answer: B\n\nFor Italy, I would choose C.", "B"),
        ("Answer: B\n\nThe answer is C only if Italy is meant.", "B"),
        ("**Answer: B**\n\nThe largest of them is actually New York.", "B"),
        ("**Answer: B**\n\nA common mistake is assuming it is A.", "B"),
        ("B. Paris\n\nSo the one in Italy is Rome.", "B"),
        ("**B. Paris**\n\nIt is French. The nearest miss:\n\n**A. London**\n\nIt is English.", "B"),
        ("The best next stop is B.\n\nC would be the best choice if it were Italy.", "B"),
        ("The capital is **B. Paris**. While London and Rome are old, it is French.", "B"),
        ("I think the answer is B. You said the answer is A, but that is English.", "B"),
        ("At first the answer is A. Taking it all into account, the answer is B.", "B"),
        ("The answer is B. None of the other options are correct.", "B"),
        ("It is Paris. None of the remaining choices is in France.", "B"),
        ("The answer is B. Some think Lyon, but that is incorrect.", "B"),
        ("The answer is B. People often confuse it with Lyon, but that is wrong.", "B"),
        ("The answer is B. While some think Lyon, that is not correct.", "B"),
        ("Like many people I pick B.", "B"),
        ("Answer B because it is the capital.", "B"),
        ("Answer B, because it is the capital.", "B"),
        ("I'll go with answer B since it is the capital.", "B"),
        ("It lies in France. Answer B because it is the capital.", "B"),
        ("The answer is B. Answer A, since it lies in England, fails.", "B"),
        ("Final answer B because the others are wrong.", "B"),
        ("I cannot answer A because I lack the facts.", ""),
        ("B is correct. It is better than answer A because it is in France.", "B"),
        ("B. Paris\n\nStudents often choose answer A because it is bigger.", "B"),
        ("Answer A, because it is in England, is incorrect. Answer B is correct.", "B"),
        ("The answer is B. I rejected answer A because it is in England.", "B"),
        ("The answer is B.\n\nThe others are wrong:\nAnswer A because it is English.\nAnswer C since it is not.", "B"),
        ("The others are wrong:\nAnswer A because it is English.\nAnswer C because it is Italian.\nB is correct.", "B"),
        ("B is correct. We can rule out the rest. Answer A, since it is in England.", "B"),
        ("B. Paris\n\nStudents confuse the two and therefore answer A because it is bigger.", "B"),
        ("Answer A, since it is in the U.K., is incorrect. B is correct.", "B"),
        ("The answer is B. Answer A, since it gives 2.5, is incorrect.", "B"),
        ("Option A seems right at first, but it is English. Therefore, answer B because it is French.", "B"),
        ("London is in England and Rome is in Italy.\nAnswer B because it is in France.", "B"),
        ("The option that most people choose is B.", "B"),
        ("Answer B, because g = 9.8 m/s^2, so the force is 98 N.", "B"),
        ("A is wrong. So answer B because it is the capital.", "B"),
        ("Answer: A\n\nFinal answer B because it is the capital.", "B"),
        ("B. Paris\n\nStudents often choose answer A.", "B"),
        ("Many students pick answer A. B is correct.", "B"),
        ("The answer is B. However, many assume Lyon, but that is wrong.", "B"),
        ("The answer is B. Some more thought shows that's incorrect.", ""),
        ("The answer is A. Wait, no. Answer B because it is the capital.", ""),
        ("Answer B, because it ignores friction, is wrong.", ""),
        ("The answer is B. Wait, after some more thought, that is wrong.", ""),
        ("Answer: B. Wait, that counts too many cases, so that is wrong. The count is 12.", ""),
        # The wording does not tell a correction from an aside.
        ("Answer: B\n\nIn Italy, the answer is C.", ""),
        ("Answer: B\n\nThat is too far. So C is correct.", ""),
        ("Answer: B\n\nWait, let me check the others. A is correct in part.", ""),
        ("Answer: B (now) or C (then)", ""),
        ("The answer is B.\n\nDistractors:\nAnswer A because it is English.", ""),
        ("I first thought the answer is A. London is English.\nAnswer B because it is French.", ""),
        # It never settles.
        ("The answer is B. Wait, no, that's not right.", ""),
        ("Hmm, the largest is London. It was founded by", ""),
        ("I think it's A. But wait, let me recall where it is. It", ""),
        ("Let me go through them.\n\n**Option A: London**\nIt is the largest, and was founded in", ""),
        ("None of the options is correct. The nearest is London.", ""),
        ("I can't help with that. Ask someone in Paris.", ""),
    ],
)
def test_an_option_that_is_only_discussed_is_not_chosen(answer, letter):
    assert chosen(answer, CITIES) == letter


def test_a_step_of_a_calculation_is_not_chosen():
    answers = {
        "**C. 12**\n\nWe subtract 2, so x = 4.": "C",
        r"\boxed{\dfrac{1}{4}}": "B",
        **dict.fromkeys(("So x = 4. Then 3x = 13.", r"We get \boxed{4} for x. So 3x is \boxed{13}."), ""),
        **dict.fromkeys((r"\boxed{\frac{4}{3}}", r"\boxed{\sqrt{12}}", "So it is 4.\n\nAnswer: 13"), ""),
    }
    assert {said: chosen(said, ["4", "1/4", "12"]) for said in answers} == answers


def test_an_answer_that_was_cut_off_needs_a_firm_choice(score):
    answers = {"B": "B", "Answer: B\nAs": "B", "So it is B": None, "The answer is B. Wait": None, "It is Paris.": None}
    cut = {said: Answer(response=said, truncated=True) for said in answers}
    results = {said: score("choice", answer, reference="B", choices=CITIES) for said, answer in cut.items()}
    assert {said: result.metadata["chosen"] for said, result in results.items()} == answers


@pytest.mark.parametrize("filler", ["A or ", "(B) ", "Paris ", "* ", "\n", "the answer is ", "{", "not ", "_", "'"])
def test_a_huge_answer_is_read_to_its_end(filler):
    assert chosen(filler * 500_000 + ".\nFinal answer: C", CITIES) == "C"


@pytest.mark.parametrize(
    "choices",
    [
        CITIES,
        str(CITIES),
        "['London' 'Paris' 'Rome' 'New York']",
        dict(zip("abcd", CITIES, strict=True)),
        {"text": CITIES, "label": [*"ABCD"]},
        {"text": CITIES, "label": [*"1234"]},
        [{"label": label, "text": text} for label, text in zip("ABCD", CITIES, strict=True)],
        ["A)London", "B)Paris", "C)Rome", "D)New York"],
        "(a) London (b) Paris (c) Rome (d) New York",
    ],
)
def test_the_forms_of_choices_and_of_references(score, choices):
    for reference in ("B", " (b) ", "Paris", "paris.", "B. Paris", ["C", "B"]):
        assert score("choice", "Paris", reference=reference, choices=choices).value is True
    result = score("choice", "C", {"index_base": 0}, reference=1.0, choices=choices)
    assert (result.value, result.reason) == (False, "It chooses C (Rome), and the reference is B (Paris).")


def test_the_options_in_a_query():
    queries = [
        QUERY,
        "Q: 1+1?\nA) 2\nB) 3\nA: A\n\nQ: Which?\nOptions:\n(A) London\n(B) Paris\n(C) Rome\n(D) New York\nA:",
        "Rules:\n1. Think.\n2. Answer.\nWhich? A) London, B) Paris, C) Rome, or D) New York. Be brief.",
        "Which?\r\n1. London\r\n2. Paris\r\n3. Rome\r\n4. New York\r\n",
        "哪个？A、London B、Paris C、Rome D、New York",
        "Which?\nOptions:\n- London\n- Paris\n- Rome\n- New York",
    ]
    assert [[*options_in_text(query).texts.values()] for query in queries] == [CITIES] * len(queries)
    assert options_in_text("Reply with (A), (B) or (C).") is options_in_text("Options:\n- a - b") is None


def test_a_reference_is_never_guessed(score):
    numbers = ["2", "4", "6", "80"]
    assert score("choice", "C", reference=6, choices=numbers).value is True  # no option has that number
    assert score("choice", "A", {"text_references": True}, reference=2, choices=numbers).value is True
    assert score("choice", "4", {"index_base": 1}, reference=2, choices=numbers).value is True
    assert score("choice", "2", {"index_base": 1}, reference=2, choices=numbers).value is False
    assert score("choice", "1", {"index_base": 0}, reference=1, choices=CITIES).value is True
    assert score("choice", "A", {"text_references": True}, reference="A", choices=["B", "A"]).metadata["chosen"] == "B"
    assert score("choice", "C", reference="A", choices=["same", "other", "same"]).value is True
    labelled = dict(zip("1234", numbers, strict=True))
    assert score("choice", "C", reference=3, choices=labelled).value is True  # no option has that text
    assert score("choice", "B", {"text_references": True}, reference=4, choices=labelled).value is True
    for options, reference, choices, message in [
        ({}, 2, numbers, "index_base"),
        ({}, 4, labelled, "index_base"),
        ({"text_references": True}, 3, labelled, "index_base"),
        ({}, 3, None, "index_base"),
        ({"index_base": 0}, 4, CITIES, "the number of no option"),
        ({}, "E", CITIES, "neither the letter nor the text"),
        ({}, "B. Rome", CITIES, "another's text"),
        ({}, "Paris", None, "bind `choices`"),
        ({}, "B", "London; Paris", "dataset.lists"),
        ({}, "B", {"choices": CITIES, "labels": [0, 1, 0, 0]}, "should be a list"),
    ]:
        with pytest.raises(StepError, match=message):
            score("choice", "B", options, reference=reference, choices=choices)
    for options, references in [({}, [0, 1, 2]), ({}, [1, 2]), ({"index_base": 1}, [0])]:
        with pytest.raises(Refused, match="index_base"):
            score("choice", "B", options, reference=references)


def test_a_headless_table_with_a_column_for_each_option(project):
    project.write(
        "quiz.csv", "France?,London,Paris,Rome,1,Paris\r\nItaly?,Rome,Oslo,,0,(b)\r\nPeru?,Lima,Bern,Riga,0,Hm.\r\n"
    )
    keys = {"dataset": {"path": "quiz.csv", "columns": ["question", "w", "x", "y", "reference", "said"]}}
    summary = project.run([], **keys, evaluators=[{"choice": {"columns": [*"wxy"], "index_base": 0}}]).json
    assert (summary["metrics"]["choice"]["mean"], summary["items"]["errored"]) == (1 / 3, 0)
    assert [text for text in summary["warnings"] if "no chosen option in 1 of 3 answers" in text]
    misspelt = project.run([], **keys, evaluators=[{"choice": {"columns": [*"wxz"], "index_base": 0}}])
    assert (misspelt.code, "no column 'z'" in misspelt.stderr) == (2, True)


def test_options_are_found_in_a_prompt_and_in_lettered_columns(project, provider):
    provider.reply = lambda request: "2"
    rows = [{"q": "France?", "one": "Rome", "two": "Paris", "reference": "Paris"}]
    target = {"model": "small", "prompt": "{{ q }}\n1. {{ one }}\n2. {{ two }}"}
    assert project.run(rows, target=target, evaluators=["choice"]).json["metrics"]["choice"]["mean"] == 1
    rows = [{"query": "France?", "A": "Rome", "B": "Paris", "C": "Oslo", "reference": "B", "said": "Paris"}]
    summary = project.run(rows, evaluators=["choice"]).json
    assert (summary["metrics"]["choice"]["mean"], summary["warnings"]) == (1, [])


def test_a_query_that_shuffles_the_options_gives_the_letters(project):
    row = {"query": QUERY, "options": CITIES[::-1], "said": "B"}
    project.run([row | {"id": 1, "reference": "Paris"}, row | {"id": 2, "reference": "C"}], evaluators=["choice"])
    assert [each["metrics"]["choice"]["outcome"] for each in project.export()] == ["passed", "errored"]
