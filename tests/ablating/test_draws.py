import corral_nb as cn
from corral_nb.ablating.rounds import Draw

from helpers import make_study


def test_each_task_reads_its_own_variant_and_draws_that_read_alike_have_their_own_replies(llm):
    variants = {"t0": cn.Variant("minimal"), "t1": cn.Variant("detailed")}
    draws = [Draw(f"draw {number}", number, variants) for number in range(3)]
    study = make_study(cn.Model("endpoint/mock", api_base=llm.url, seed=1), levels=draws[:2])
    assert study.run().trials["key"].nunique() == 4
    assert len(study.replace(levels=draws).run().trials) == len(llm.requests) == 6
    assert len({request["seed"] for request in llm.requests}) == 6
    for request in llm.requests:
        system, task = (message["content"] for message in request["messages"])
        assert ("whole grams" in system) == ("pear 1" in task)
