import corral_nb as cn

from helpers import Scripted, make_study, weigh


def suite_of(tasks, **options):
    return cn.Suite("s", tools=[weigh], tasks=tasks, **{"scorer": cn.scorers.contains, **options})


def test_copies_are_one_group_unless_their_metadata_can_matter():
    tasks = [cn.Task(n, f"Weigh {n % 2}.", target="42", metadata={"row": n}) for n in range(6)]
    assert [len(group) for group in suite_of(tasks).groups().values()] == [3, 3]
    assert len(suite_of(tasks, setup=lambda task: {}).groups()) == 6


def test_a_sample_and_the_order_of_a_run_take_whole_groups():
    suite = suite_of([cn.Task(n, f"Weigh {n}.", target="42", group=n % 5) for n in range(15)])
    assert [len(group) for group in suite.sample(4).groups().values()] == [3, 3]
    design = make_study(Scripted(), suite).run().design
    groups = [design.tasks[index].group for index in design.order]
    assert groups == sorted(groups, key=groups.index)
