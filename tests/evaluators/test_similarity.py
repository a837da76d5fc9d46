"""Scores of how close an answer is to its reference."""

import math

import pytest
import sacrebleu

from evalfleet_worker.evaluators.similarity.overlap import tokens_of

MEAI = {"variant": "meai"}
CHINESE = ("北京是中国的首都", "中国的首都是北京")


@pytest.mark.parametrize(
    ("response", "reference", "expected"),
    [
        ("The parcel arrives on Monday.", "The parcel will arrive on Monday.", [0.2488, 0.4091, 0.7692, 0.3216]),
        ("the the the the the the the", "the cat is on the mat", [0.0385, 0.0909, 0.3077, 0.0781]),
        ("New York", "New York", [0.2214, 1, 1, 1]),
        ("paris", "Paris", [1, 1, 1, 0]),
        (*CHINESE, [0, 0, 0, 0.6148]),
    ],
)
def test_the_known_vectors_hold(score, response, reference, expected):
    chosen = [("bleu", MEAI), ("gleu", MEAI), ("f1", MEAI), ("bleu", {})]
    assert [round(score(name, response, options, reference=reference).value, 4) for name, options in chosen] == expected


def test_tokens_keep_numbers_whole_and_set_marks_apart():
    assert tokens_of("It's 3.50, ok", split_unspaced=False) == ["IT", "'", "S", "3.50,", "OK"]
    assert tokens_of("co-\noperate &amp; 用Python写", split_unspaced=True) == ["COOPERATE", "&", "用", "PYTHON", "写"]


def test_chinese_is_split_by_character_by_default(score):
    assert score("f1", CHINESE[0], reference=CHINESE[1]).value == 1
    assert score("gleu", CHINESE[0], reference=CHINESE[1]).value == (8 + 5 + 3 + 2) / (8 + 7 + 6 + 5)


def test_gleu_pools_several_references_and_f1_takes_the_best(score):
    assert score("gleu", "a b", reference=["a b", "c d"]).value == 0.5
    assert score("f1", "a b", reference=["c d", "a b"]).value == 1


def test_edit_distances_take_the_closest_reference(score):
    distance = score("string_distance", "MARTHA", reference=["other", "MARHTA"])
    assert (round(distance.value, 4), distance.higher_is_better, distance.outcome) == (0.0389, False, "scored")
    assert round(score("string_similarity", "MARTHA", reference="MARHTA").value, 4) == 0.9611
    for kind, edits in {"levenshtein": 2, "damerau_levenshtein": 1, "hamming": 2, "indel": 2}.items():
        counted = {"distance": kind, "normalize_score": False}
        assert score("string_distance", "MARTHA", counted, reference="MARHTA").value == edits


def test_an_empty_answer_gets_the_worst_score_or_else_the_usual_one(score):
    assert score("string_distance", " ", reference="a b").value == 1
    assert score("string_distance", "", {"distance": "indel", "normalize_score": False}, reference="abc").value == 3
    assert score("bleu", "", MEAI, reference="abc").value == 0


def test_corpus_scores_are_sacrebleus_with_empty_answers_counted(project):
    said = ["the cat sat on the mat today", "", "rain is likely in the north"]
    wanted = ["the cat sat on the mat", "a dog barked at night", "rain is expected in the north"]
    rows = [{"query": text, "said": answer, "reference": text} for answer, text in zip(said, wanted, strict=True)]
    metrics = project.run(rows, evaluators=["bleu", "chrf"]).json["metrics"]
    assert metrics["bleu"]["corpus"]["score"] == pytest.approx(sacrebleu.corpus_bleu(said, [wanted]).score)
    assert metrics["chrf"]["corpus"]["score"] == pytest.approx(sacrebleu.corpus_chrf(said, [wanted]).score)


def test_embedding_metrics_measure_to_the_closest_reference(project, provider):
    vectors = {"said": [3, 4], "near": [4, 3], "far": [-3, -4], "void": [0, 0], " ": [0, 3]}

    def embed(request):
        data = [{"index": index, "embedding": vectors[text]} for index, text in enumerate(request.body["input"])]
        return {"data": data[::-1], "usage": {"prompt_tokens": 7}}

    provider.reply = embed
    kinds = ["euclidean", "manhattan", "chebyshev", "hamming"]
    others = [{"embedding_distance": {"key": kind, "distance": kind}} for kind in kinds]
    rows = [{"query": text, "said": text, "reference": ["far", "near"]} for text in ("said", "", "void")]
    project.run(rows, embedder="small", evaluators=["embedding_distance", "embedding_similarity", *others])
    usual, empty, void = (row["metrics"] for row in project.export())
    keys = ["embedding_distance", "embedding_similarity", *kinds]
    assert [usual[key]["value"] for key in keys] == pytest.approx([0.04, 0.96, math.sqrt(2), 2, 1, 1])
    assert [empty[key]["value"] for key in keys] == [2, -1, 4, 4, 4, 1]
    assert usual["embedding_distance"]["metadata"]["input_tokens"] == 7
    assert void["embedding_similarity"]["outcome"] == "errored"
