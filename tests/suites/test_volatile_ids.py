import pytest
from hypothesis import given
from hypothesis import strategies as st

from corral_nb.suites.volatile_ids import Difference, Ids, compare


@pytest.mark.parametrize(
    ("template", "values", "expected"),
    [
        ("at {}.", ["2026-12-30T23:59:59.123456+01:00", "2027-01-01T00:00:01Z", "2027-01-01T00:00:02.5Z"], "NONE"),
        ("Date: {}", ["Wed, 30 Dec 2026 23:59:59 GMT", "Fri, 1 Jan 2027 00:00:01 GMT", "Fri, 1 Jan 2027 00:00:02 GMT"], "NONE"),
        ("Date: {}", ["Wed Dec 30 23:59:59 2026", "Fri Jan  1 00:00:01 2026", "Fri Jan  1 00:00:02 2026"], "NONE"),
        ("{}", ["12:00:00", "12:00:00", "12:00:01"], "NONE"),
        ("{}", ["1798593959.12", "1798593961.5", "1798593963.25"], "NONE"),
        ("[main {}] Fix", ["1a2b3c4", "9999999", "abcdefa"], "NONE"),
        ("Due {}", ["2026-12-30 12:00", "2026-12-31 12:00", "2026-12-31 12:00"], "CHANGE"),
        ("{}", ["positive", "negative", "negative"], "CHANGE"),
        ("{}", ["positive", "negative", "positive"], "NOISE"),
        ("#{}", ["1001", "1002", "1003"], "NOISE"),
        ("{} g", ["1.23456789", "1.23456781", "1.23456782"], "NOISE"),
        ("{}", ["-1234567.5", "-1234568.5", "-1234569.5"], "NOISE"),
        ("{}", ["今天天气非常晴朗", "今天天气非常糟糕", "今天天气非常寒冷"], "NOISE"),
    ],
)  # fmt: skip
def test_what_two_fresh_results_say_of_a_stored_one(template, values, expected):
    assert compare(*map(template.format, values)) is Difference[expected]


def test_new_ids_are_carried_whole_cut_short_inside_a_name_and_as_numbers():
    ids = Ids()
    ids.learn("commit 0123456789ab of 5550001", "commit fedcba987654 of 7770002")
    stored = {"a": ["0123456789ab", "0123456"], "b": "log_0123456789ab.txt", "c": 5550001, "d": "unchanged", "e": 1.5}
    fresh = {"a": ["fedcba987654", "fedcba9"], "b": "log_fedcba987654.txt", "c": 7770002, "d": "unchanged", "e": 1.5}
    assert ids.to_fresh(stored) == fresh and ids.to_stored("see fedcba987654.") == "see 0123456789ab."


@given(st.text(), st.text(), st.lists(st.uuids(), min_size=3, max_size=3, unique=True))
def test_any_text_around_an_id_is_no_change_and_any_edit_to_that_text_is_one(text, other, ids):
    stored, first, second = (f"{text} | {name} | {text}" for name in ids)
    assert compare(stored, first, second) is Difference.NONE
    assert (compare(f"{other} | {ids[0]} | {text}", first, second) is Difference.CHANGE) == (other != text)
