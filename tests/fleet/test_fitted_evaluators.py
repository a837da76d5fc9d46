"""What an evaluator learns from the dataset at planning reaches the workers."""


def test_choice_json_match_and_rouge_score_with_their_fitted_options(project, mode):
    rows = [
        {"id": 1, "said": '{"answer": "7"}', "choices": ["2", "7"], "reference": "7", "record": {"answer": "7"}},
        {"id": 2, "said": '{"answer": "été"}', "choices": ["été", "2"], "reference": "été", "record": {"sure": True}},
        {"id": 3, "said": '{"answer": "2"}', "choices": ["ten", "2"], "reference": "ten", "record": {"answer": "2"}},
        {"id": 4, "said": '{"answer": "2"}', "choices": ["ten", "2"], "reference": "2", "record": [1, 2]},
        {"id": 5, "said": '{"answer": "ten"}', "choices": ["ten", "2"], "reference": "ten", "record": {"answer": 10}},
    ]
    evaluators = ["choice", "rouge", {"json_match": {"fields": True, "contexts": {"reference": "record"}}}]
    gate = [{"metric": "json_match_answer", "mean": 0.4}]
    outcome = project.run(rows, *mode, evaluators=evaluators, gate=gate)
    metrics = outcome.json["metrics"]
    assert (outcome.code, outcome.json["items"]["errored"]) == (0, 0)
    keys = ("choice", "json_match", "json_match_answer", "json_match_sure", "rouge_1")
    assert [round(metrics[key]["mean"], 3) for key in keys] == [0.8, 0.4, 0.4, 0, 0.533]
