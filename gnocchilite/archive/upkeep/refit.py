"""Fit a sack to a policy that has changed. Until then, the sack goes by the policy's earlier shape."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import msgspec

from gnocchilite.archive.format.manifest import Kind, Manifest, Part, Run, segments_of
from gnocchilite.archive.format.objects import Draft
from gnocchilite.archive.sack import Sack, Snapshot
from gnocchilite.archive.upkeep.fill import fill
from gnocchilite.archive.upkeep.rewrite import Rewrite, Work
from gnocchilite.archive.upkeep.roll import roll
from gnocchilite.model.policies import ArchivePolicy, Definition, Shape
from gnocchilite.series.points import MAX_TIME_NS


def due_refit(sack: Sack, manifest: Manifest) -> Work | None:
    for policy in sack.stores.indexer.policies.by_id().values():
        fitted = manifest.shape_of(policy)
        shape = next((each for each in _steps(fitted, policy.shape) if each != fitted), None)
        if shape and (policy.first_shape or manifest.segments):
            old, new = policy.with_shape(fitted), policy.with_shape(shape)
            blocks = [run for run in sack.blocks(manifest) if run.header.policy_id == policy.id]
            rows = 0 if _only_shortens(old, new) else sum(run.rows for run in (*blocks, *manifest.segments))
            return Work("refit", rows, partial(_refit, old, new))
    return None


def _steps(old: Shape, new: Shape) -> Iterator[Shape]:
    """First what is added, while the raw points are there, and then any longer retention.

    Nothing is taken away, as it would be by the policy of a restored backup.
    """

    def with_definitions(definitions: list[Definition]) -> Shape:
        latest = {each.granularity_ns: each for each in definitions}
        finest_first = tuple(latest[step_ns] for step_ns in sorted(latest))
        return replace(new, definitions=finest_first, methods=old.methods | new.methods)

    both = [*old.definitions, *new.definitions]
    longest_first = sorted(both, key=lambda each: -(each.points or MAX_TIME_NS))
    yield replace(with_definitions(longest_first), expire_by_clock=old.expire_by_clock or new.expire_by_clock)
    yield with_definitions(both)


def _kept_ns(policy: ArchivePolicy, step_ns: int) -> int:
    return policy.retention_ns(step_ns) or MAX_TIME_NS


def _lengthened(old: ArchivePolicy, new: ArchivePolicy) -> list[int]:
    """The granularities in which something that has expired would be retained."""
    leaves_the_clock = old.expire_by_clock and not new.expire_by_clock
    return [
        each for each in old.granularities_ns if leaves_the_clock or _kept_ns(new, each) > _kept_ns(old, each)
    ]


def _only_shortens(old: ArchivePolicy, new: ArchivePolicy) -> bool:
    before, after = (
        {each: policy.methods_at(each) for each in policy.granularities_ns} for policy in (old, new)
    )
    return before == after and not _lengthened(old, new)


def _refit(old: ArchivePolicy, new: ArchivePolicy, sack: Sack, base: Snapshot) -> bool:
    if _lengthened(old, new) and segments_of(base.manifest, Kind.FRESH):
        # Or what comes back would depend on when the last roll was.
        if not roll(sack, base):
            return False
        base = sack.snapshot(sack.pointer())
    return base.manifest.shape_of(old) == old.shape and _Refit(sack, base).run(old, new)


class _Refit(Rewrite):
    def run(self, old: ArchivePolicy, new: ArchivePolicy) -> bool:
        blocks = [run for step_ns in _lengthened(old, new) for run in self.rows.blocks_of(old, step_ns)]
        trimmed = [self._trimmed(old, run) for run in blocks]
        for states in () if _only_shortens(old, new) else self.all_states():
            # The others have every point that they ever had in a segment.
            has_lost_points = (states.rolled_ns > 0) | old.expire_by_clock
            fill(self, old, new, states[(states.policy_ids == old.id) & has_lost_points])

        def amend(_: Snapshot, manifest: Manifest) -> tuple[Manifest, Draft | None]:
            return msgspec.structs.replace(manifest, shapes=manifest.shapes | {new.id: new.shape}), None

        return self.commit(blocks, [*trimmed, *self.written()], amend)

    def _trimmed(self, old: ArchivePolicy, run: Run) -> Run:
        """Without any expired row."""
        step_ns = run.header.granularity_ns
        sure_from_ns = self.sack.stores.clock() - _kept_ns(old, step_ns) + step_ns
        parts: list[Part] = []
        for part in run.parts:
            may_expire = part.extent.first_ns < sure_from_ns
            parts += self.combine([run.with_parts([part])]).parts if may_expire else [part]
        return run.with_parts(parts)
