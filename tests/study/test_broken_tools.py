"""A tool that is down must not overturn a study, and one that was edited must be seen."""

import pytest

import corral_nb as cn

from helpers import call, make_study


class Stock:
    def __init__(self, monkeypatch):
        monkeypatch.setattr("corral_nb.study.replay.SECONDS_BETWEEN_EXECUTIONS", 0)
        self.fails_for, self.requests = lambda number: False, 0

        def stock(number: int) -> str:
            """Count the stock. [DETAILED] More words. [/DETAILED]"""
            if self.fails_for(number):
                raise ConnectionError("The database refused the connection.")
            return "42"

        tasks = [cn.Task(number, f"Count {number}", target="42") for number in range(12)]
        suite = cn.Suite("stock", tools=[stock], tasks=tasks, scorer=cn.scorers.contains)
        self.study = make_study(cn.Model(self.reply, reuse=True), suite, path="s.db", concurrency=4)

    def reply(self, request):
        self.requests += 1
        last = request["messages"][-1]["content"]
        return call("stock", number=int(last.split()[1])) if len(request["messages"]) == 2 else last

    def run(self, **options):
        self.requests = 0
        return self.study.replace(**options).run().trials["score"]


@pytest.fixture
def stock(monkeypatch):
    stock = Stock(monkeypatch)
    assert stock.run().sum() == 12
    return stock


@pytest.mark.filterwarnings("ignore:.*could not be replayed")
def test_when_every_call_fails_the_scores_stand_until_the_change_is_said_to_be_meant(stock):
    stock.fails_for = lambda number: True
    with pytest.warns(UserWarning, match="stock now fails.*refused the connection.*replay=True"):
        assert (stock.run().sum(), stock.requests) == (12, 0)
    assert cn.load_results("s.db").trials["score"].sum() == 12
    assert (stock.run(replay=True).sum(), stock.requests) == (0, 12)
    assert (stock.run().sum(), stock.requests) == (0, 0)


@pytest.mark.filterwarnings("ignore")
def test_a_new_level_gets_no_score_from_a_tool_that_is_down(stock):
    stock.fails_for = lambda number: True
    assert not (stock.run(levels=["brief", "detailed"]) == 0).any()
    wasted, stock.fails_for = stock.requests, lambda number: False
    assert (stock.run(levels=["brief", "detailed"]).sum(), wasted + stock.requests) == (24, 24)


@pytest.mark.filterwarnings("ignore")
def test_a_tool_that_goes_down_during_a_replay_costs_no_score(stock):
    calls = iter(range(1000))
    stock.fails_for = lambda number: next(calls) > 5
    assert (stock.run().sum(), stock.requests) == (12, 0)


@pytest.mark.parametrize("refused", [{3}, set(range(11))])
def test_an_edit_that_refuses_only_some_values_is_a_change(stock, refused):
    stock.fails_for = refused.__contains__
    assert (stock.run().sum(), stock.requests) == (12 - len(refused), len(refused))
