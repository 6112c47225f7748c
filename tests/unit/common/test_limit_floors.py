import pytest

from plumb_common.model import ContainerRecommendation
from plumb_common.objects.vpa import LIMIT_FLOORS_ANNOTATION, VPAS, format_limit_floors
from plumb_common.quantity import GI
from tests.support import manifests, records


@pytest.mark.parametrize("author", ["default", "nightly"])
@pytest.mark.parametrize(
    ("handed_over", "observed", "floor"),
    [(False, 2, GI), (True, 1, GI), (True, 2, 0), (True, None, 0)],
)
def test_a_limit_floor_ends_with_its_recommenders_status(author, handed_over, observed, floor):
    text = format_limit_floors({"app": ContainerRecommendation({}, memory_limit_floor=GI)}, author)
    vpa = manifests.vpa(
        records.NAMESPACE,
        recommend="/100Mi",
        annotations={LIMIT_FLOORS_ANNOTATION: text},
        recommenders=[{"name": "other" if handed_over else author}],
    )
    vpa["metadata"]["generation"], vpa["status"]["observedGeneration"] = 2, observed
    assert records.decoded(VPAS, vpa).recommendation["app"].memory_limit_floor == floor
