import numpy as np

from plumb_common.cluster import Cluster
from plumb_common.objects.meta import OwnerReference
from plumb_common.objects.pod import Container, Pod
from plumb_common.objects.vpa import VPAS
from plumb_common.quantity import MI
from plumb_common.times import MINUTE
from plumb_recommender.model.checkpoint.format import State
from plumb_recommender.model.parameters import Parameters
from plumb_recommender.model.publish import schedule
from plumb_recommender.model.publish.recommendations import Recommendations
from plumb_recommender.model.publish.schedule import AT_ONCE, Schedule
from plumb_recommender.model.state.cluster_state import ClusterState
from tests.support.manifests import vpa
from tests.support.recommending import NAMESPACE, START, Shop, decoded, publish


def settled():
    shop = Shop().deploy(requests="587m/1181Mi", limits="/2Gi").use("500m/1Gi", steps=600).publish()
    shop.schedule.saved(shop.vpa_state.containers["app"], 600, shop.now)
    return shop


def checkpoint_score(shop):
    scored = shop.schedule.checkpoint_scores([shop.vpa_state], shop.now)
    return max((score for score, _, _ in scored), default=0)


def test_a_first_recommendation_and_an_oom_are_written_at_once():
    assert Shop().deploy().publish().use().status_score() == AT_ONCE
    shop = settled()
    shop.oom()
    assert shop.status_score() == checkpoint_score(shop) == AT_ONCE


def test_drift_waits_but_not_for_ever():
    shop = settled()
    assert shop.status_score() == checkpoint_score(shop) == 0
    shop.use("500m/1Gi", steps=10)
    assert 0 < shop.status_score() < 1
    assert 0 < checkpoint_score(shop) < 1
    shop.use("500m/1Gi", steps=20)
    assert min(shop.status_score(), checkpoint_score(shop)) >= 1


def test_a_new_peak_is_due_on_the_next_pass():
    shop = settled().use("500m/1200Mi")
    assert min(shop.status_score(), checkpoint_score(shop)) >= 1


def test_N58_noisy_young_autoscalers_write_under_a_tenth_of_upstream():
    count, minutes, cluster = 400, 20, Cluster()
    cluster_state = ClusterState(cluster, Parameters())
    recommendations = Recommendations(cluster_state, fresh_for=MINUTE)
    plan = Schedule(recommendations, MINUTE, lambda target: "")
    for name in map(str, range(count)):
        owner = OwnerReference("StatefulSet", name)
        cluster.pods.put(Pod(NAMESPACE, name, (Container("a"), Container("b")), owner=owner))
        cluster.vpas.put(decoded(VPAS, vpa(NAMESPACE, name, kind="StatefulSet")))
        cluster_state.sync(cluster_state.track(cluster.vpas.get(NAMESPACE, name)))
    everyone, slots = list(cluster_state.vpas.values()), np.arange(2 * count)
    noise, writes, saved = np.random.default_rng(1), 0, set()

    for now in START + MINUTE * np.arange(minutes):
        cpu, memory = noise.lognormal(0, [[0.3], [0.1]], (2, len(slots))) * [[200], [400 * MI]]
        cluster_state.histories.add_samples(slots, np.full(len(slots), now), cpu, memory)
        statuses = list(zip(plan.review(everyone, now), everyone, strict=True))
        for vpa_state in schedule.choose(statuses, count * schedule.STATUS_SHARE):
            publish(recommendations, plan, vpa_state, now)
            writes += 1
        scored = [
            (score, t.histories[key]) for score, t, key in plan.checkpoint_scores(everyone, now)
        ]
        for history in schedule.choose(scored, 2 * count * schedule.CHECKPOINT_SHARE):
            plan.saved(history, cluster_state.histories.snapshot(history.row).sample_count, now)
            saved.add(history)
            writes += 1

    assert writes < 3 * count * minutes / 10
    assert len(saved) == 2 * count
    assert all(vpa_state.autoscaler.recommendation for vpa_state in everyone)


def test_sizes_are_held_after_a_lost_checkpoint_until_there_is_history_again():
    shop = Shop(recommend="1/4Gi").deploy()
    shop.vpa_state.containers["app"].state = State(rebuilding=True)
    assert shop.use(steps=100).recommendation().target == {"cpu": 1000, "memory": 4096 * MI}
    assert shop.use(steps=50).recommendation().target["cpu"] == 126
