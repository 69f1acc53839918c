"""Double machine learning (Chapters 12, 13 and 17).

To follow a call, read estimator.py (and averages.py for an average effect), then crossfit.py and
scores.py. The learners are listed in learners.py, and the default is built in series.py,
trees.py and stacking.py. Bounds on a missing confounder's bias are in bias.py and
sensitivity.py.
"""

from companion.highdim.dml.estimator import dml
from companion.highdim.dml.result import DMLResult

__all__ = ["DMLResult", "dml"]
