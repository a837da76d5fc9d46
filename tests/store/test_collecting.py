import itertools
from contextlib import closing

import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalfleet_collector.store import experiments, leases, rows, work
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import NewExperiment
from evalfleet_collector.store.leases import Lease, LeaseLost
from evalfleet_collector.store.results import collect
from evalfleet_shared.errors import Refused
from evalfleet_shared.fleet.messages import Batch, Report, Scores, Spend
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.metrics import Measurement, MetricInfo, MetricResult
from evalfleet_shared.records.stops import Stop, StopReason
from evalfleet_shared.spec.experiment import ExperimentSpec
from evalfleet_shared.spec.plan import LiveAnswers, Plan, Step
from support.processes import wait_until

STEPS = ("a", "b")
PLAN = Plan(
    answers=LiveAnswers(),
    spec=ExperimentSpec(name="trial", dataset="rows.jsonl", target={"column": "said"}),
    steps=[Step(key=key, evaluator="exact_match", metrics=[MetricInfo(key=key)]) for key in STEPS],
)
numbers = itertools.count()


@pytest.fixture
def db(any_store):
    with Database(any_store) as opened:
        yield opened


def leased(db, ids=("x", "y")):
    examples = [(id, Example(id=id).model_dump_json()) for id in ids]
    return Lease.take(db, experiments.create(db, NewExperiment(f"trial-{next(numbers)}", PLAN, examples)), "test")


def batch(item=0, **fields):
    return Batch(
        id=str(next(numbers)), reports=[Report(item=item, spend=[Spend(role="judge", model="m", calls=1)], **fields)]
    )


def scored(step, answer, value, key=None):
    measurement = Measurement(key=key or step, value=value, error=None if value is not None else "it broke")
    return [
        Scores(step=step, answer_id=answer.identity(), metrics=[MetricResult.of(measurement, MetricInfo(key=step), {})])
    ]


@st.composite
def deliveries(draw):
    """Several attempts at two items, each with an answer of its own, delivered repeatedly and out of order."""
    batches = []
    for attempt in range(draw(st.integers(1, 5))):
        item, failed = draw(st.integers(0, 1)), draw(st.booleans())
        answer = Answer(response=str(attempt), error="down" if failed else None)
        batches.append(batch(item, answer=answer))
        for step in STEPS * 2:
            batches.append(batch(item, scores=scored(step, answer, None if failed or draw(st.booleans()) else attempt)))
    order = draw(st.permutations(batches + draw(st.lists(st.sampled_from(batches), max_size=5))))
    size = draw(st.integers(1, 12))
    return [order[start : start + size] for start in range(0, len(order), size)]


@settings(max_examples=25)
@given(deliveries())
def test_repeated_and_reordered_results_leave_a_consistent_store(db, groups):
    lease, succeeded = leased(db), {}
    for group in groups:
        collect(lease, group)
        stored = list(rows.all_rows(db, lease.experiment))
        now = {(row.item, "answer"): row.answer.response for row in stored if row.answer and not row.answer.error}
        now |= {(row.item, key): m.value for row in stored for key, m in row.metrics.items() if m.value is not None}
        assert succeeded.items() <= now.items(), "a success was replaced"
        succeeded = now

    reports = [report for group in groups for each in group for report in each.reports]
    for row in stored:
        first = next((r.answer for r in reports if r.item == row.item and r.answer and not r.answer.error), None)
        assert first is None or row.answer == first
        assert all(metric.value in (None, int(row.answer.response)) for metric in row.metrics.values())
        assert row.done == (set(row.metrics) == set(STEPS))
    experiment = experiments.refreshed(db, lease.experiment)
    assert experiment.done == sum(row.done for row in stored)
    assert experiment.errored == sum(row.done and any(m.error for m in row.metrics.values()) for row in stored)
    assert list(work.unfinished_items(db, experiment)) == [row.item for row in stored if not row.done]
    assert rows.spend_of(db, experiment)[0].calls == len({each.id for group in groups for each in group})


def test_a_task_carries_the_steps_that_are_stored(db):
    lease, answer = leased(db), Answer(response="yes")
    collect(lease, [batch(answer=answer, scores=scored("a", answer, 1))])
    first, second = work.tasks_for(db, lease.experiment, [0, 1])
    assert (first.answer, first.done, second.answer, second.done) == (answer, ["a"], None, [])


@pytest.mark.parametrize("key", ["a", "unplanned"])
def test_a_key_that_another_step_gives_is_a_conflict_and_is_not_stored(db, key):
    lease, answer = leased(db), Answer(response="yes")
    collect(lease, [batch(answer=answer, scores=scored("a", answer, 1, key))])
    assert repr(key) in collect(lease, [batch(scores=scored("b", answer, 2, key))]).conflict
    [row] = rows.rows_of(db, lease.experiment, [0])
    assert {key: metric.outcome for key, metric in row.metrics.items()} == {key: "scored"}


def test_any_text_is_stored(db):
    text = "nul \x00 escape \x010 \x01 \u2028 中文 🙂 %s :name '"
    lease, answer = leased(db, [text]), Answer(response=text, model=text, error=text)
    collect(lease, [batch(answer=answer, scores=scored("a", answer, text, text))])
    [row] = rows.all_rows(db, lease.experiment)
    assert (row.example.id, row.answer, row.metrics[text].value) == (text, answer, text)


def test_a_held_lease_is_not_given_twice_and_a_replaced_holder_cannot_write(db):
    first = leased(db)
    assert Lease.take(db, first.experiment, "second") is None
    second = Lease.take(db, first.experiment, "second", holder_is_dead=True)
    with pytest.raises(LeaseLost):
        collect(first, [batch(answer=Answer(response="late"))])
    assert rows.rows_of(db, second.experiment, [0])[0].answer is None


def test_a_holder_that_froze_in_a_batch_of_statements_does_not_block_its_successor(postgres_url, monkeypatch):
    monkeypatch.setattr(leases, "FROZEN_SECONDS", 0)
    with Database(postgres_url) as db, closing(psycopg.connect(postgres_url)) as frozen:
        experiment = leased(db).experiment
        experiments.change(db, experiment, lease_until=0)
        frozen.pgconn.enter_pipeline_mode()
        frozen.pgconn.send_query_params(b"UPDATE experiments SET done = 1", None)
        frozen.pgconn.send_flush_request()
        frozen.pgconn.flush()
        frozen.pgconn.get_result()
        waiting = "SELECT count(*) FROM pg_stat_activity WHERE backend_xid IS NOT NULL AND wait_event = 'ClientRead'"
        with psycopg.connect(postgres_url, autocommit=True) as watcher:
            wait_until(lambda: watcher.execute(waiting).fetchone()[0])
        assert Lease.take(db, experiments.refreshed(db, experiment), "second").experiment.done == 0


def test_cancel_asks_a_live_driver_and_stops_a_paused_experiment_outright(db):
    lease = leased(db)
    assert not lease.renew()
    leases.cancel(db, lease.experiment)
    assert lease.renew()
    lease.stop(Stop(StopReason.INTERRUPTED))
    leases.cancel(db, lease.experiment)
    assert experiments.refreshed(db, lease.experiment).status == "cancelled"


def test_an_experiment_is_removed_whole_but_not_while_it_runs(db):
    lease = leased(db)
    with pytest.raises(Refused, match="is running"):
        experiments.remove(db, lease.experiment)
    lease.stop(Stop(StopReason.INTERRUPTED))
    experiments.remove(db, lease.experiment)
    assert experiments.where(db) == []
    assert experiments.create(db, NewExperiment(lease.experiment.id, PLAN, [])).id == lease.experiment.id


def test_an_experiment_whose_dataset_was_not_stored_whole_does_not_exist(db):
    def examples():
        yield from [(str(n), "{}") for n in range(3000)]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        experiments.create(db, NewExperiment("cut", PLAN, examples()))
    assert experiments.lookup(db, "cut") is None
