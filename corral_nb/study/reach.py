"""Find a user's own agent that no level reaches, which would give a flat curve."""

from __future__ import annotations

from corral_nb.integrations.own_agent.requests import AgentMistake
from corral_nb.store.records import Trial
from corral_nb.study.replay import Execution
from corral_nb.suites.suite import Suite

TRIALS_WITHOUT_OUR_TOOLS = 8  # An agent may offer them for only some tasks.


class ReachCheck:
    def __init__(self, suite: Suite) -> None:
        self._suite = suite
        self._has_sent_our_tools = False
        self._unreached: list[Trial] = []

    def note(self, execution: Execution) -> None:
        if not execution.lacks_our_tools:
            self._has_sent_our_tools = True
        elif execution.trial and execution.trial.status in ("ok", "max_steps", "agent_error"):
            self._unreached.append(execution.trial)
        if len(self._unreached) >= TRIALS_WITHOUT_OUR_TOOLS:
            self.end()

    def end(self) -> None:
        """Raise unless a level has reached some trial."""
        if self._has_sent_our_tools or not self._unreached:
            return
        if not any(trial.steps for trial in self._unreached):
            raise AgentMistake(
                f"The agent never called its address, so no level could reach it. {self._unreached[0].error or ''}\n"
                "Make its client inside your function, with base_url=trial.base_url and api_key=trial.api_key."
            )
        names = ", ".join(tool.name for tool in self._suite.all_tools[:5])
        raise AgentMistake(
            f"The agent's requests hold none of the suite's tools ({names}), so every level would read alike. "
            "Give the agent those tools under the same names, as native tools and not as text in its prompt."
        )
