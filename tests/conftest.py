import os

import hypothesis
import pytest

from corral_nb.models import throttle

from helpers import serving
from mock_llm import MockLLM

os.environ["MPLBACKEND"] = "agg"
os.environ["LITELLM_OFFLINE_MODE"] = "true"
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(hypothesis.HealthCheck)
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(throttle, "FIRST_DELAY_SECONDS", 0.001)
    for name in [name for name in os.environ if name.endswith("_API_KEY")]:  # No test may reach a paid model.
        monkeypatch.delenv(name)


@pytest.fixture
def llm():
    mock = MockLLM()
    with serving(mock.app()) as address:
        mock.url = f"{address}/v1"
        yield mock


@pytest.fixture
def unavailable():
    """Skip a test for want of something, except in CI."""
    return lambda reason: pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)
