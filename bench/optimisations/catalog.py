"""Every optimisation that `warm.test_disable` can switch off, and the work that should show it."""

from __future__ import annotations

import re

from harness.cluster import ClusterError
from harness.suites import REPO, WITNESSES

# What each does, and the names of its workloads.
OPTIMISATIONS = {
    "no_gain": ("An update of nearly all indexes is ordinary", "5-of-6 6-of-6"),
    "full_leaf_deletion": ("Stale entries go before a leaf splits", "balances heartbeats"),
    "suspects": (
        "The entries that updates left are tried first",
        "balances balances-uncached queue heartbeats-uncached",
    ),
    "room_inserts": ("Inserted rows leave room", "oban pgmq"),
    "room_moves": ("Moved rows leave room", "multica relstorage"),
    "room_vacated": ("Pages that rows have left are found before VACUUM", "multica shellhub"),
    "room_growth": ("The table grows for room", "pgvector pgmq"),
    "room_emptiest": ("Failing that, the emptiest pages fill first", "multica oban"),
    "room_worth": ("A large batch makes no room to skip one index", "every-row"),
    "room_pointers": ("A page of narrow rows keeps line pointers for rows", "narrow-churn"),
    "few_terms": ("An update with many new terms is ordinary", "all-fields"),
    "backoff": ("Comparisons that keep failing are tried less often", "all-fields not-kept"),
    "spliced_postings": ("A root is spliced into its term's list", "trigrams tags"),
    "thinned_in_place": ("VACUUM takes a root out of a list in place", "trigrams tags"),
    "kept_values": ("A value that is supplied again stays in the TOAST table", "kept"),
    "lazy_indexes": ("An update opens only the indexes that it writes", "1-of-6 hot-25"),
    "late_pruning": ("A lookup prunes only a page that is short of room", "1-of-6 1-of-2 narrow"),
    "masked_columns": ("Heap links the new version itself", "1-of-6"),
    "remembered_root": (
        "An update starts from the root that was just fetched",
        "1-of-6 narrow",
    ),
    "remembered_page": ("It pins that page without a lookup", "1-of-6 heartbeats"),
    "direct_add": ("An entry is added in the descent that looks for it", "1-of-6"),
    "early_pruning": ("A page is pruned before it overflows", "multica oban 1-of-2"),
    "tidy_inserts": ("Inserts into a partial index clean a full leaf too", "queue outbox"),
    "leaf_sieve": ("A sieve passes over the entries of a leaf that stay", "queue first-scan"),
    "wide_note_search": (
        "Scans search four line pointers at once",
        "index-scans unvacuumed-scattered",
    ),
    "word_fingerprints": ("VACUUM reads a one-word key in place", "vacuum-2"),
    "unique_cleanup": ("A unique check deletes the stale entries that it meets", "token"),
    "seals": ("A page's first note seals its other rows", "scans-json vacuum-narrow"),
    "new_seals": ("VACUUM seals the rows under a note that stays", "resealed"),
    "witness_share": ("A long scan finds witnesses for a share of its entries", "scans-json"),
    "key_glance": ("Scans compare a plain key in place", "ordered-index ordered-index-only"),
    "key_first": ("They do so before looking for the note", "index-scans all-changed"),
    "remembered_note": ("Scans remember the last page's note", "ordered-index unvacuumed-ordered"),
    "scan_workspace": ("Scans reuse one workspace", "lookups misses"),
    "scan_patience": (
        "Scans stop examining entries that are still needed",
        "held-snapshot held-text",
    ),
    "unseen_chains": ("Scans walk a chain without a visible version once", "busy-row"),
    "short_buckets": ("An update is ordinary if its hash bucket is long", "few-hashes"),
    "bitmap_sources": ("Bitmaps of unchanged indexes need no recheck", "other-bitmap"),
    "scan_deletion": ("Scans delete the stale entries that they meet", "queue index-scans"),
    "tallies": ("Autovacuum counts each stale entry once", "autovacuum"),
    "look_ahead": ("VACUUM takes no fingerprints while no sweep is due", "vacuum-held"),
    "mapping": ("VACUUM sets the visibility map as notes go", "vacuum-large"),
    "short_fingerprints": ("VACUUM keeps three bytes of each key", "vacuum-tight"),
    "unstamped_blocks": ("VACUUM rereads only pages that updaters have stamped", "vacuum-small"),
    "recent_entries": ("Updaters record their entries for VACUUM", "vacuum-busy"),
    "parallel_vacuum": ("Workers vacuum the unchanged indexes", "vacuum-parallel"),
}


def workloads_of(optimisation: str) -> list[str]:
    return OPTIMISATIONS[optimisation][1].split()


def check_against_source() -> None:
    """A switch is either a safeguard that a test must miss, or an optimisation that is measured."""
    files = (*REPO.glob("src/**/*.rs"), *REPO.glob("crates/*/src/**/*.rs"))
    source = "".join(path.read_text(encoding="utf-8") for path in files)
    switches = set(re.findall(r'is_disabled\(\s*"(\w+)"', source))
    if unlisted := switches - OPTIMISATIONS.keys() - WITNESSES.keys():
        raise ClusterError(f"neither {__file__} nor harness/suites.py lists {sorted(unlisted)}")
    if gone := OPTIMISATIONS.keys() - switches:
        raise ClusterError(f"{__file__} lists {sorted(gone)}, but the source has no such switch")
