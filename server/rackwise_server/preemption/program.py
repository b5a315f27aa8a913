"""A mixed-integer program, and its solution by HiGHS within a budget of steps.

HiGHS runs on one thread with no time limit, so equal programs give equal answers. It calls back at
fixed points of its work. Each call is charged to the budget, and it is stopped when the steps run
out. It computes in floating point, so a caller must check an answer exactly before relying on it.
"""

from collections.abc import Mapping, Sequence
from math import gcd, inf
from operator import mul
from typing import Any

import highspy
import numpy as np
from msgspec import Struct

from ..placement.budget import Budget

Terms = Mapping[int, int]
"""A linear expression: each variable's coefficient."""

_LARGEST_COEFFICIENT = 10**4
_LARGEST_COST = 10**6
_TOLERANCE = 1e-6
_OPTIONS: dict[str, Any] = {
    "output_flag": False,
    "threads": 1,
    "mip_rel_gap": 0.0,
    "mip_allow_restart": False,
    "mip_detect_symmetry": False,
    "mip_pscost_minreliable": 0,
    "mip_allow_cut_separation_at_nodes": False,
    "mip_find_analytic_centre": False,
    # The heuristics that solve programs of their own report no work until they end.
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_root_reduced_cost": False,
    "mip_heuristic_run_feasibility_jump": False,
}
_FINISHED = highspy.HighsModelStatus.kOptimal, highspy.HighsModelStatus.kInfeasible


class Solution(Struct, frozen=True):
    values: list[int] | None
    """The cheapest that was found below the limit, if any was."""
    bound: float
    """No solution costs less. Infinite if there is none."""


class Program:
    """Minimizes the total cost of variables that lie between 0 and their upper bounds."""

    def __init__(self) -> None:
        self._uppers: list[int] = []
        self._costs: list[int] = []
        self._integer: list[bool] = []
        self._starts, self._variables = [0], list[int]()
        self._coefficients: list[float] = []
        self._limits: list[float] = []

    def variable(self, upper: int = 1, cost: int = 0, *, integer: bool = True) -> int:
        self._uppers.append(upper)
        self._costs.append(cost)
        self._integer.append(integer)
        return len(self._uppers) - 1

    def most(self, terms: Terms) -> int:
        """The highest value that the variables' bounds allow the expression."""
        return sum(n * self._uppers[variable] for variable, n in terms.items() if n > 0)

    def at_most(self, terms: Terms, limit: int) -> None:
        if self.most(terms) <= limit:
            return
        terms = {variable: n for variable, n in terms.items() if n}
        # Bytes of memory would swamp the tolerances, so use the largest unit that loses nothing.
        unit = (all(map(self._integer.__getitem__, terms)) and gcd(*terms.values())) or 1
        scale = max(1, max(map(abs, terms.values()), default=0) // unit / _LARGEST_COEFFICIENT)
        self._variables += terms
        self._coefficients += [n // unit / scale for n in terms.values()]
        self._starts.append(len(self._variables))
        self._limits.append(limit // unit / scale)

    def at_least(self, terms: Terms, limit: int) -> None:
        self.at_most(times(terms, -1), -limit)

    def exclude(self, variables: Sequence[int], values: Sequence[int]) -> None:
        """Rules out that these variables all have the values that they have in a solution."""
        differs, needed = {}, 1
        for variable in variables:
            value, upper = values[variable], self._uppers[variable]
            if value in (0, upper):
                differs[variable] = -1 if value else 1
                needed -= value
                continue
            lower, higher = self.variable(), self.variable()
            self.at_most({variable: 1, lower: upper - value + 1}, upper)
            self.at_least({variable: 1, higher: -value - 1}, 0)
            differs |= {lower: 1, higher: 1}
        self.at_least(differs, needed)

    def solve(self, below: int | None, per: int, budget: Budget) -> Solution:
        """The cheapest solution that costs less than `below`, as far as the steps allow.

        Costs may be too large for a float, so the bound comes divided by `per`.
        """
        size = len(self._variables)
        if size > budget.SOLVER_TERMS or not budget.spend(500 + size):
            return Solution(None, 0.0)
        grain, dearest = gcd(*self._costs, below or 0) or 1, max(self._costs, default=0)
        unit = max(grain, dearest // _LARGEST_COST)
        highs = self._loaded([cost / unit for cost in self._costs])
        if below is not None:
            highs.setOptionValue("objective_bound", (2 * below - grain) / (2 * unit))
        _run(highs, size, budget)
        best, bound = None, inf if below is None else below / per
        if (solution := highs.getSolution()).value_valid:
            values = [round(value) for value in solution.col_value]
            cost = sum(map(mul, values, self._costs))
            if below is None or cost < below:
                # Beside far greater costs, a gap that matters is within the solver's tolerance.
                is_blurred = unit > grain and cost < 100 * unit
                best, bound = values, 0.0 if is_blurred else cost / per
        if (status := highs.getModelStatus()) not in _FINISHED:
            reached = highs.getInfo().mip_dual_bound * (unit / per) * (1 - _TOLERANCE)
            stopped = status == highspy.HighsModelStatus.kInterrupt
            bound = min(bound, reached if stopped and 0 < reached < inf else 0.0)
        return Solution(best, bound)

    def _loaded(self, costs: list[float]) -> highspy.Highs:
        model = highspy.HighsLp()
        model.num_col_, model.num_row_ = len(costs), len(self._limits)
        model.col_cost_ = np.array(costs)
        model.col_lower_, model.col_upper_ = [0.0] * len(costs), list(map(float, self._uppers))
        model.row_lower_, model.row_upper_ = [-inf] * len(self._limits), self._limits
        kinds = highspy.HighsVarType.kContinuous, highspy.HighsVarType.kInteger
        model.integrality_ = [kinds[integer] for integer in self._integer]
        matrix = model.a_matrix_
        matrix.format_ = highspy.MatrixFormat.kRowwise
        matrix.start_, matrix.index_ = self._starts, self._variables
        matrix.value_ = self._coefficients
        highs = highspy.Highs()  # type: ignore[no-untyped-call]
        for name, value in _OPTIONS.items():
            highs.setOptionValue(name, value)
        highs.passModel(model)
        return highs


def _run(highs: highspy.Highs, size: int, budget: Budget) -> None:
    """Runs the solver until it ends, the steps do, or the caller has gone."""

    def report(event: Any) -> None:
        # It reports after each round of cuts at the root, and then a few times for each branch.
        steps = 10 + size // (16 if event.data_out.mip_node_count else 3)
        # An exception must not unwind through the solver, so `spend` raises it afterwards.
        if (budget.call and budget.call.abandoned) or not budget.spend(steps):
            event.interrupt()

    highs.cbMipInterrupt.subscribe(report)
    highs.run()
    budget.spend(0)


def times(terms: Terms, factor: int) -> dict[int, int]:
    return {variable: n * factor for variable, n in terms.items()}
