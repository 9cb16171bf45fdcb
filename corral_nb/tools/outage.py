"""The one way for a tool, a setup or a scorer to say that a failure is not the agent's."""


class Outage(Exception):
    """Raise this when something that a trial needs is down. The trial gets no score, and the next run tries again.

    Any other exception from a tool is shown to the model, and counts as the agent's failure.
    """
