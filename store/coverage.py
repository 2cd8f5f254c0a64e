"""Which columns each version of a chain entry covers.

A version never changes once released, so these lists are spelt out and not read from tables.py. A column that is
added to one of these tables goes either into a new version or, if its value changes after the row is written, into
`WORKING_STATE`. In an entry of an older version, a value in a newer column counts as an edit.
"""

Coverage = dict[str, tuple[str, ...]]
"""By table, the names of the columns in the order in which they are hashed."""

VERSIONS: dict[int, Coverage] = {
    1: {
        "eviction_cuts": (
            *("id", "task_id", "timestamp", "kind", "trigger", "strategy", "model", "format", "window_tokens"),
            *("tokens_before", "tokens_after", "attempts", "checkpoint_attempts", "prompt_version"),
            *("fallback_reason", "scorer_cost_usd", "latency_seconds", "review_id", "parent_id", "link"),
        ),
        "eviction_events": (
            *("cut_id", "number", "task_id", "timestamp", "item_id", "action", "score", "recency", "relevance"),
            *("dependency", "reasoning", "rule", "tokens", "tokens_kept", "age_in_turns", "source_type", "tags"),
            "content_summary",
        ),
        "eviction_layouts": ("cut_id", "layout", "tools", "system"),
        "eviction_messages": ("cut_id", "position", "message"),
        "eviction_chunks": ("id", "cut_id", "position", "block", "start", "block_length", "voice", "tool", "text"),
        "eviction_reviews": (
            *("id", "task_id", "kind", "opened_at", "parent_id", "seen_length", "seen_hash", "after_the_fact"),
            *("draft", "proposal"),
        ),
        "eviction_decisions": ("review_id", "approved", "reviewer", "timestamp", "note", "keep", "evict", "proposal"),
        "eviction_purges": ("id", "task_id", "timestamp", "cuts", "erased_entries"),
    },
}
"""New entries get the highest. In the rows of an older entry, the columns that it does not cover must stay NULL."""

VERSIONS[2] = VERSIONS[1] | {
    "eviction_requests": (
        *("id", "task_id", "number", "timestamp", "step", "model", "format", "cut_id", "tokens", "request_hash"),
        *("base_id", "fields", "sent", "history", "archived"),
    ),
    "eviction_texts": ("task_id", "hash", "request_id", "text"),
}
VERSIONS[3] = VERSIONS[2] | {
    "eviction_cuts": (*VERSIONS[2]["eviction_cuts"], "shadow"),
    "eviction_requests": (*VERSIONS[2]["eviction_requests"], "shadow", "shadow_cut_id", "shadow_refusal"),
}

WORKING_STATE: Coverage = {
    # These can change after the decision has joined the chain. The cut's own `review_id` is the chained record.
    "eviction_reviews": ("stale", "cut_id", "blocked_at", "forms"),
}
"""Columns that no version covers, and that may hold anything."""
