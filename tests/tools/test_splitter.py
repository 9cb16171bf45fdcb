import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import corral_nb as cn
from corral_nb.tools.prose import system_sentences, system_without
from corral_nb.tools.splitter import split_sentences


@pytest.mark.parametrize(
    "parts",
    [
        "One. ¦Two? ¦Three!",
        "A date, e.g. 2024-01-15 or approx. May. ¦Version 1.2 of a.py in the U.S. Mint.",
        "It wraps\nover a line.\n¦so does this",
        "Steps:\n¦1. Open it.\n¦2. Close it\n¦- or not",
        'Pass "a. B" or `c. D` (see p. 2. Really). ¦Say "stop." ¦Then git_add. ¦git_log is next.',
        'As in {"text": "One. Two."}\n¦Next.',
        "称重。¦单位是克。",
        'Weigh it:\n¦weigh("a")\n¦weigh("b")\n\n¦```\nx = 1. \n\nY = 2\n```',
        "Returns max. 50 rows. ¦Wait 5 min. ¦The rest, e.g.\n'a', at 5 p.m. Monday. ¦See No. 7 of Acme Inc. (US).",
        "From John F. Kennedy airport, by J. R. Smith. ¦Use plan B. ¦It is in °C. ¦Say no. ¦Default: 1. ¦More.",
        "Any text without # ? & %. ¦It cannot hold [ ] : * ? / \\. ¦Use '?' Or 1, 2, ... 9.",
        "Steps: 1. Open it. ¦2. Close it.\n\n¦a. One.\n¦iv. Four.\n¦Step 5. Five.\n¦**6. Six.**\n¦100. More.",
        "Do:\n¦- Open it. Then wait.\n  And wait.\n¦- Close it.\n¦That is all.",
        "Codes\n¦| code | meaning |\n|---|---|\n| A | Active. May sign in. |\n| S | Off. |\n¦Next.",
        "code | meaning\n--- | ---\nA | On. Yes.\n\n¦Next.",
        "~~~\nA. B\n\nC\n~~~\n\n¦````\n```\nD. E\n\n```\n````\n\n¦```\nNot. Closed\n\nAt all.",
        "**Stop. Think.** ¦(Or not. Really.) ¦Say 'Hi. Bye' now. ¦See [Ch. One! Two](a.md).",
        "The least is 1. ¦The most is 2. ¦Min: 1. ¦Max: 2. ¦More.",
        "One\r\n\r\n¦Two.\r\n¦three",
        ">>> f(1)\n2\n¦>>> f(2)\n3",
    ],
)
def test_text_is_split_at_the_bars(parts):
    text = parts.replace("¦", "")
    assert [text[start:end] for start, end in split_sentences(text)] == [part.strip() for part in parts.split("¦")]


UNITS = [
    "It is plain.",
    "Returns max. 50 rows.",
    "Ask John F. Kennedy now.",
    "Any text without # ? & %.",
    "It cannot hold [ ] : * ? / \\.",
    'Say "One. Two" aloud.',
]
BLOCKS = [
    "| a | b |\n|---|---|\n| On. Yes. | Off. No. |",
    "```\nx = 1. \n\nY = 2\n```",
    "1. Open it. Then wait.",
    "- Close it",
]
PARAGRAPHS = st.lists(
    st.lists(st.sampled_from(UNITS), min_size=1, max_size=3) | st.sampled_from(BLOCKS).map(lambda block: [block]),
    max_size=5,
)


@settings(derandomize=True)
@given(PARAGRAPHS, st.randoms())
def test_what_is_left_is_whole_sentences_and_nothing_else(paragraphs, random):
    text = "\n\n".join(map(" ".join, paragraphs))
    found = system_sentences(text)
    assert [text[each.start : each.end] for each in found] == [unit for units in paragraphs for unit in units]
    gone = [each for each in found if random.random() < 0.5]
    assert system_without(text, gone).split() == " ".join(each.text for each in found if each not in gone).split()


@settings(derandomize=True)
@given(st.lists(st.sampled_from([*"aA1.?|-`\"'()*\n ", "\n\n", "```", "1. ", "Word. ", "<b>"])).map("".join))
def test_sentences_are_in_order_and_miss_no_letter(text):
    spans = list(split_sentences(text))
    cuts = [cut for span in spans for cut in span]
    assert cuts == sorted(cuts) and all(text[start:end] == text[start:end].strip() != "" for start, end in spans)
    assert re.findall("[aAW]", "".join(text[start:end] for start, end in spans)) == re.findall("[aAW]", text)


def test_an_element_goes_with_its_last_sentence_and_not_before():
    text = "Find it.\n\n<hints>\n- One\n- Two\n</hints>\n\n---"
    first, one, two = system_sentences(text)
    assert system_without(text, [two]) == "Find it.\n\n<hints>\n- One\n</hints>\n\n---"
    assert system_without(text, [one, two]) == "Find it.\n\n---"
    assert system_without(text, [first, one, two]) == ""


@pytest.mark.parametrize("level", ["comprehensive", "full"])
def test_a_number_outside_the_tags_goes_with_its_item(level):
    def polish():
        """[BRIEF] Polish. [/BRIEF]

        [WORKFLOW_INTEGRATION] In order:
        1. [PREREQUISITE] Mount it. [/PREREQUISITE]
        2. [CURRENT] Rub it. [/CURRENT]
        [/WORKFLOW_INTEGRATION]
        """

    texts = [cn.tool(polish).render(variant) for variant in cn.designs.by_sentence(polish, level=level)[1:]]
    assert len(texts) == 4
    assert all(("1." in text) == ("Mount" in text) and ("2." in text) == ("Rub" in text) for text in texts)
