import numpy as np
import pandas as pd

import corral_nb as cn


def frame_of(columns=None, **levels):
    """Each level is a list with a score, or a list of repeats' scores, for each task."""
    rows = [
        {"level": level, "task": task, "score": score, **(columns or {}).get(level, {})}
        for level, tasks in levels.items()
        for task, scores in enumerate(tasks)
        for score in np.atleast_1d(scores)
    ]
    return pd.DataFrame(rows)


def results_of(columns=None, **levels):
    return cn.Results(frame_of(columns, **levels))


def results_by(column, **frames):
    """The frames one below the other, each with its name in this column."""
    return cn.Results(pd.concat([frame.assign(**{column: name}) for name, frame in frames.items()]))
