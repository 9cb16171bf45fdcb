import pytest

import corral_nb as cn

from benchmarks.prompt_cache import CachingProvider, suite_of
from helpers import serving


@pytest.fixture
def provider():
    provider = CachingProvider(latency=0.03)
    with serving(provider.app) as address:
        model = cn.Model("endpoint/m", api_base=f"{address}/v1", temperature=0, price=(100, 0, 10))
        provider.study = cn.Study(suite_of(2, 8, 110), model, levels="full", formats="native", path=None)
        yield provider


def test_each_prefix_misses_the_cache_once(provider):
    shorter = cn.Variant("full", replace={"t0": "Do it."}, name="shorter")
    provider.study.replace(levels=["full", shorter]).run()
    assert provider.misses == len(provider.cached) == 2 and provider.requests == 32


def test_the_estimate_allows_for_the_cache(provider):
    estimate = provider.study.estimate()
    at_list_price = estimate.input_tokens * 100 / 1e6
    provider.study.run()
    assert estimate.cost / at_list_price == pytest.approx(provider.billed / provider.listed, abs=0.02)
    assert f"Without it, ${at_list_price:.2f}" in str(estimate)
