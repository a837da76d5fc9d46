"""The store's schema. Every change here needs a migration, and `database.REVISION` names the newest."""

import re
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    TypeDecorator,
)

from evalfleet_shared.json_values import encodable

_ESCAPED = re.compile("\x01(.)")


class AnyText(TypeDecorator[str]):
    """PostgreSQL's text cannot hold NUL, so it is escaped. JSON columns have escapes of their own."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Any) -> str | None:
        return value and encodable(value).replace("\x01", "\x011").replace("\x00", "\x010")

    def process_result_value(self, value: str | None, dialect: Any) -> str | None:
        return _ESCAPED.sub(lambda match: chr(int(match[1])), value) if value and "\x01" in value else value


def _required(name: str, kind: Any, default: Any = None) -> Column[Any]:
    return Column(name, kind, nullable=False, default=default)


def _key(name: str, kind: Any = Integer) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


metadata = MetaData()

experiments = Table(
    "experiments",
    metadata,
    Column("pk", Integer, primary_key=True),
    Column("id", AnyText, nullable=False, unique=True),
    Column("name", AnyText, nullable=False, index=True),
    _required("key", Text),
    _required("ready", Boolean, default=False),
    Column("kind", Text, nullable=False, server_default="evaluation"),
    _required("status", Text),
    Column("stop_reason", String(40)),
    Column("reason", AnyText),  # the stop's message
    Column("note", AnyText),
    _required("plan", Text),
    _required("dataset_digest", Text),
    _required("created_at", Double),
    Column("started_at", Double),
    Column("finished_at", Double),
    *(_required(name, Integer, default=0) for name in ("total", "done", "errored", "lease_epoch")),
    Column("lease_owner", Text),
    Column("lease_until", Double),
    *(_required(name, Boolean, default=False) for name in ("cancel_requested", "partial", "pinned")),
    Column("budget", Double),
    _required("at_risk", Double, default=0),
    # A key is never used again, so one that matches no row means that the experiment was deleted.
    Column("parent_pk", Integer),
    Column("baseline_pk", Integer),
    Column("verdict", Text),
    Column("summary", Text),
    Column("sick_workers", Text),
    Column("matrix_pk", Integer),
    Column("turn_epoch", Integer),  # of the lease under which this variant last had a turn to run
    Column("imported", Text),  # the digest of its content, if it came from an archive
    Column("owner_pk", Integer),  # of the experiment that it explains, by judging the baseline's answers again
    sqlite_autoincrement=True,
)

matrices = Table(
    "matrices",
    metadata,
    Column("pk", Integer, primary_key=True),
    Column("id", AnyText, nullable=False, unique=True),
    _required("name", AnyText),
    Column("budget", Double),
    _required("size", Integer),
    sqlite_autoincrement=True,
)

examples = Table(
    "examples",
    metadata,
    _key("experiment"),
    _key("position"),
    _required("id", AnyText),
    _required("data", Text),
    Index("examples_by_id", "experiment", "id"),
)

# An item's number is its example's position times the repetitions, plus its repetition. Its row comes with its answer.
items = Table(
    "items",
    metadata,
    _key("experiment"),
    _key("item"),
    _required("done", Boolean),
    _required("errored", Boolean),
    _required("answer_id", Text),
    Column("error", AnyText),
    *(_required(name, Boolean) for name in ("empty", "refused", "truncated")),
    Column("latency", Double),
    Column("model", AnyText),
    Column("reuse_key", Text),
    _required("answer", Text),
    Column("worker", Text),  # null in embedded mode, and for a result that was reused
)

scores = Table(
    "scores",
    metadata,
    _key("experiment"),
    _key("item"),
    _key("key", AnyText),
    _required("step", AnyText),
    _required("outcome", Text),
    Column("value", Double),  # a boolean is 0 or 1
    Column("label", AnyText),
    Column("error", AnyText),
    Column("statistics", Text),
    Column("reuse_key", Text),
    _required("data", Text),
    Column("worker", Text),
)

for _table in (items, scores):
    _reusable = _table.c.reuse_key.is_not(None)
    Index(f"{_table.name}_by_reuse_key", _table.c.reuse_key, sqlite_where=_reusable, postgresql_where=_reusable)

_failed = scores.c.outcome == "failed"
Index("failed_scores", scores.c.experiment, scores.c.item, sqlite_where=_failed, postgresql_where=_failed)

usage = Table(
    "usage",
    metadata,
    _key("experiment"),
    _key("role", Text),
    _key("model", AnyText),
    *(_required(name, BigInteger) for name in ("calls", "input_tokens", "output_tokens", "unpriced_calls")),
    *(_required(name, BigInteger) for name in ("retries", "throttled")),
    *(_required(name, Double) for name in ("cost", "charged", "waited", "seconds")),
)

# The batches that an unfinished experiment has stored, so that a batch that comes twice is counted once.
receipts = Table("receipts", metadata, _key("experiment"), _key("batch", Text))

# What people and scripts have said of a run. It is kept apart from `scores`, so that it changes no summary or verdict.
feedback = Table(
    "feedback",
    metadata,
    _key("experiment"),  # 0 for a run that is in no experiment
    _key("id", Text),
    Column("subject", Text),  # the item's number, or the id of a run that is in no experiment
    _required("created_at", Double),
    _required("data", Text),
    Index("feedback_by_id", "id"),
    Index("feedback_by_time", "experiment", "created_at"),
    Index("feedback_by_subject", "experiment", "subject"),
)

# How far each unanswered item's conversation with a simulated user has come.
conversations = Table(
    "conversations", metadata, _key("experiment"), _key("item"), _required("steps", Integer), _required("data", Text)
)

# An image's key is the SHA-256 of its bytes, so all experiments that use it share one row.
images = Table("images", metadata, _key("digest", Text), _required("data", LargeBinary))

image_uses = Table("image_uses", metadata, _key("experiment"), _key("digest", Text), Index("uses_by_image", "digest"))

EXPERIMENT_PARTS = (examples, items, scores, usage, receipts, feedback, conversations, image_uses)

# People's pass or fail. A label belongs to an answer, and to no experiment: any that has the answer has the label.
labels = Table(
    "labels",
    metadata,
    _key("metric", AnyText),
    _key("subject", Text),  # a digest of the next three, and of the example's content
    _required("example_id", AnyText),
    _required("repetition", Integer),
    _required("answer_id", Text),
    Column("choice", Text),  # pass, fail or skip; null until a person has chosen
    _required("drawn", Boolean),  # at random
    Column("drawn_for", Text),  # the key of the experiment for which it was first drawn
    Column("first_label", Text),  # the pass or fail that was given before the judge's verdict could be seen
    Column("question", Text),  # a digest of what the metric asked when the choice was made
    Column("chosen_at", Double),
    _required("version", Integer),  # counts the row's changes
)

datasets = Table(
    "datasets",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", AnyText, nullable=False, unique=True),
    Column("description", AnyText),
    _required("created_at", Double),
    Column("metadata", Text),
)

# Every change to a dataset's examples makes a version, which is its time in microseconds since 1970.
dataset_versions = Table("dataset_versions", metadata, _key("dataset", Text), _key("version", BigInteger))

dataset_tags = Table(
    "dataset_tags", metadata, _key("dataset", Text), _key("tag", AnyText), _required("version", BigInteger)
)

# A row is an example as it was from the version `since` up to, but not including, the version `until`.
dataset_examples = Table(
    "dataset_examples",
    metadata,
    _key("dataset", Text),
    _key("position"),
    _key("since", BigInteger),
    Column("until", BigInteger),
    _required("created", BigInteger),  # the example's first version
    _required("id", AnyText),
    _required("data", Text),
    Index("dataset_examples_by_id", "id", "dataset"),
)

# How far each schedule has come. A slot is started by whoever moves `taken_until` up to it.
slots = Table(
    "slots",
    metadata,
    _key("name", AnyText),
    _required("schedule", AnyText),
    _required("taken_until", Double),
    Column("starting", AnyText),  # the id of the experiment that is claimed, until it is stored or has failed
    Column("claimed_at", Double),
    Column("failure", AnyText),  # why the latest slot could not start
)

# A message for a webhook, kept until it is delivered or given up.
notices = Table(
    "notices",
    metadata,
    _key("key", Text),
    _required("url_env", Text),
    Column("experiment", Integer),
    Column("lease_epoch", Integer),
    Column("body", AnyText),  # null until the experiment's run has ended
    _required("attempts", Integer, default=0),
    _required("due", Double),
)
