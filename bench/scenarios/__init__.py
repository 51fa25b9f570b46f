"""Every scenario by name, in running order."""

from bench.scenarios import applications, classic, overheads, proposal, sizes, vacuum_scale

SCENARIOS = {
    scenario.name: scenario
    for scenario in (
        proposal.BEYOND_CACHE,
        proposal.LOOP,
        sizes.INDEXES,
        applications.QUEUE,
        overheads.PARITY,
        overheads.STALE_SCANS,
        overheads.VACUUM,
        vacuum_scale.VACUUM_SCALE,
        proposal.CACHED,
        proposal.BEYOND_CACHE_FULL_PAGES,
        classic.TPCB,
        classic.UNLOGGED,
        sizes.WIDTH,
        classic.FILLFACTOR,
        classic.UPSERT,
        applications.HEARTBEAT,
        applications.TRIGRAM,
        sizes.GROWTH,
        overheads.BATCHES,
        overheads.HELD_SNAPSHOT,
    )
}
