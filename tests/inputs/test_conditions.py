import pytest

from evalfleet_shared.errors import Refused
from evalfleet_shared.records.conditions import Conditions
from evalfleet_shared.records.examples import Example


def example(**columns):
    return Example(id="e1", inputs=columns)


@pytest.mark.parametrize(
    ("value", "matching", "others"),
    [
        ("3", [3, 3.0, "3", " 3 ", "3.0", [1, 3], "[1, 3]"], [30, "03", "3.5", None, "", True]),
        ("3.0", [3, 3.0, "3", "3.0"], [30, "3.01"]),
        ("1.10", [1.1, "1.10"], ["1.1"]),
        ("1", [1, "1"], [True, "true"]),
        ("true", [True, "true", "True", "TRUE"], [False, 1, "yes"]),
        ("False", [False, "false", "FALSE"], [True, 0, None]),
        ("a", ["a", ["a", "b"], '["b", "a"]', "['a']"], ["A", "ab", "a,b", ["ab"], {"a": 1}]),
        ("", [None, "", "  ", [], "[]"], [0, False, "none"]),
        ("x=y", ["x=y"], ["x"]),
        ("9007199254740993", [9007199254740993], [9007199254740992]),
    ],
)
def test_a_value_matches_the_same_cells_in_a_table_and_in_json(value, matching, others):
    conditions = Conditions.parse([f"c={value}"])
    assert [cell for cell in matching + others if conditions.matches(example(c=cell))] == matching


def test_columns_must_all_hold_and_values_are_alternatives():
    conditions = Conditions.parse(["topic=a", "level=1", "topic=b"])
    cells = [("a", 1), ("b", 1), ("c", 1), ("a", 2)]
    assert [conditions.matches(example(topic=t, level=n)) for t, n in cells] == [True, True, False, False]
    assert conditions.columns == ["topic", "level"]
    assert str(conditions) == "(topic=a or topic=b) and level=1"


@pytest.mark.parametrize("text", ["id=e1", "user.tier=pro", "inputs.user.tier=pro", "user.tags.0=x", "absent="])
@pytest.mark.parametrize("user", [{"tier": "pro", "tags": ["x"]}, '{"tier": "pro", "tags": ["x"]}'])
def test_paths_and_the_id(text, user):
    assert Conditions.parse([text]).matches(example(user=user))
    assert not Conditions.parse([text + "z"]).matches(example(user=user))


@pytest.mark.parametrize("text", ["topic", "=a", "topic!=a", "level>=2", ""])
def test_only_equality_is_understood(text):
    with pytest.raises(Refused, match="is not COLUMN=VALUE"):
        Conditions.parse([text])


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["topc=a"], "no example has a column 'topc'. Did you mean 'topic'"),
        (["topc="], "no example has a column 'topc'"),
        (["topic=a", "topic=c"], "no example has topic=c. Its values are: 'b', 'a'."),
    ],
)
def test_selecting_refuses_what_no_example_has(texts, message):
    with pytest.raises(Refused, match=message):
        list(Conditions.parse(texts).select([example(topic=topic) for topic in "abb"], lambda each: each))
