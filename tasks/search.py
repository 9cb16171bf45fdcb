"""A web search over a small offline corpus, and 24 questions about it.

Every fact is invented, so a model cannot answer from memory: it has to search.
"""

import re

import corral_nb as cn

# Title, text, question, answer.
PAGES = (
    ("Varnholm lighthouse", "The Varnholm lighthouse is 47 metres tall.", "How many metres tall is the Varnholm lighthouse?", "47"),
    ("Lake Ossery", "Lake Ossery is 212 metres deep.", "How many metres deep is Lake Ossery?", "212"),
    ("Tillermoor bridge", "The Tillermoor bridge opened in 1874.", "In which year did the Tillermoor bridge open?", "1874"),
    ("Mount Keddrin", "Mount Keddrin rises to 918 metres.", "How many metres high is Mount Keddrin?", "918"),
    ("Quorrel", "The capital of Quorrel is Ambrath.", "What is the capital of Quorrel?", "Ambrath"),
    ("Dunmarrow", "The river Sellet flows through Dunmarrow.", "Which river flows through Dunmarrow?", "Sellet"),
    ("Pellucite", "The mineral pellucite melts at 683 degrees Celsius.", "At how many degrees Celsius does pellucite melt?", "683"),
    ("Brindlewick tram", "The Brindlewick tram has 19 stops.", "How many stops does the Brindlewick tram have?", "19"),
    ("Halvenna", "The planet Halvenna has 13 moons.", "How many moons does Halvenna have?", "13"),
    ("Corrowick ferry", "The Corrowick ferry sails to the island of Nethery.", "To which island does the Corrowick ferry sail?", "Nethery"),
    ("Zembler finch", "The Zembler finch weighs 23 grams.", "How many grams does the Zembler finch weigh?", "23"),
    ("Ombrelay observatory", "The Ombrelay observatory has 14 telescopes.", "How many telescopes does the Ombrelay observatory have?", "14"),
    ("Felloway tunnel", "The Felloway tunnel is 836 metres long.", "How many metres long is the Felloway tunnel?", "836"),
    ("Yarrowgate library", "The Yarrowgate library was founded in 1721.", "In which year was the Yarrowgate library founded?", "1721"),
    ("Trevosk", "The currency of Trevosk is called the Dellin.", "What is the currency of Trevosk called?", "Dellin"),
    ("Gannick cheese", "Gannick cheese ripens for 37 weeks.", "For how many weeks does Gannick cheese ripen?", "37"),
    ("Ambrath", "The city of Ambrath has 28 gates.", "How many gates does the capital of Quorrel have?", "28"),
    ("Sellet", "The river Sellet is 154 kilometres long.", "How many kilometres long is the river that flows through Dunmarrow?", "154"),
    ("Nethery", "The island of Nethery has 362 inhabitants.", "How many inhabitants has the island to which the Corrowick ferry sails?", "362"),
    ("Dellin", "One Dellin is divided into 64 pips.", "Into how many pips is the currency of Trevosk divided?", "64"),
    ("Wexcombe clock", "The Wexcombe clock has 31 bells.", "How many bells does the Wexcombe clock have?", "31"),
    ("Ilmarra desert", "The largest oasis in the Ilmarra desert is Tazhir.", "What is the largest oasis in the Ilmarra desert?", "Tazhir"),
    ("Korvane comet", "The Korvane comet returns every 86 years.", "Every how many years does the Korvane comet return?", "86"),
    ("Plimsett race", "The Plimsett race was first held in 1952.", "In which year was the Plimsett race first held?", "1952"),
)  # fmt: skip


@cn.tool
def web_search(keyword: str) -> str:
    """Search the web.

    [BRIEF] Finds pages by the words in their titles. [/BRIEF]
    [DETAILED] Only titles are searched. It returns the text of the two best pages. [/DETAILED]
    [PROCEDURAL] Use it for any fact about a named place or thing. Do not answer from memory. [/PROCEDURAL]
    [CONTEXTUAL] Each page states one fact. [/CONTEXTUAL]
    [WORKFLOW_INTEGRATION] If a page names something else that you need, search for that name next. [/WORKFLOW_INTEGRATION]
    [SYNTACTICAL] Give a name, not a question. Case does not matter. [/SYNTACTICAL]
    [EXAMPLES] web_search(keyword="Harrowdene mill") [/EXAMPLES]
    [RAISES] If no title matches, it says so. Try the name alone. [/RAISES]
    [LIMITATIONS] It does not correct spelling. [/LIMITATIONS]

    Args:
        keyword: [ARGS_BRIEF] What to search for. [/ARGS_BRIEF]
            [ARGS_DETAILED] The name of a place or thing. [/ARGS_DETAILED]
    """
    words = set(re.findall(r"\w+", keyword.lower()))
    matches = [(len(words & set(title.lower().split())), text) for title, text, _, _ in PAGES]
    best = sorted((match for match in matches if match[0]), key=lambda match: -match[0])[:2]
    return "\n".join(text for _, text in best) or "No page matches."


suite = cn.Suite(
    "search",
    tools=[web_search],
    tasks=[
        cn.Task(f"search_task_{index + 1}" if index else "search_task", f"Use web_search: {question}", target=answer)
        for index, (_, _, question, answer) in enumerate(PAGES)
    ],
    scorer=cn.scorers.contains,
)
