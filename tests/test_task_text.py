import unicodedata

import pytest

from lissom.spec import find_task_index

TASKS = ("Range la tasse.", unicodedata.normalize("NFD", "verse le café"), "コップを置く。")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("range  la tasse", 0),
        (unicodedata.normalize("NFC", "Verse le CAFÉ."), 1),
        ("verse\N{NO-BREAK SPACE}le café !", 1),
        (unicodedata.normalize("NFD", "コップを置く"), 2),
        ("verse le cafe", None),
        (".", None),
    ],
)
def test_spellings_of_a_task_match(text, expected):
    assert find_task_index(TASKS, text) == expected


def test_tasks_that_an_older_policy_distinguished_stay_distinct():
    assert [find_task_index(("open", "open."), text) for text in ("open", "open.")] == [0, 1]
