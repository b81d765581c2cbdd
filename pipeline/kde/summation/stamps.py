"""Choose the stamp that suits a problem. One always does, so every plan can fall back on it."""

from pipeline.kde.summation.flat.responses import flat_stamp
from pipeline.kde.summation.problem import Problem
from pipeline.kde.summation.shared.method import Offer, Stamp
from pipeline.kde.summation.sphere.compact_means import CompactStamp
from pipeline.kde.summation.sphere.stamp import SphereStamp
from pipeline.kde.summation.sphere.strips import SphereStrips


def stamp_for(problem: Problem) -> type[Stamp]:
    if not problem.grid.space.geographic:
        return flat_stamp(problem)
    if not problem.cell_means:
        return SphereStrips
    return CompactStamp if problem.kernel.profile.compact else SphereStamp


def stamping_offer(problem: Problem) -> Offer:
    stamp = stamp_for(problem)
    return Offer(stamp.total_cost(problem), lambda chosen: [stamp(problem, chosen)])
