import pytest
import yaml
from msgspec.structs import replace

from plumb_cli.report.folder import OccupiedError, write_patches
from plumb_common.objects.meta import OwnerReference
from tests.support.reporting import Scene


def write(folder, **recommendations):
    scene = Scene()
    for name, recommend in recommendations.items():
        scene.aim(scene.add(name, requests="1/1Gi"), recommend)
    return "\n".join(write_patches(folder, scene.report().findings))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_another_run_updates_its_own_patches_and_keeps_the_rest(tmp_path):
    write(tmp_path, **{"a": "100m", "b.old": "100m", "c": "100m"})
    edited = tmp_path / "shop/StatefulSet.c.yaml"
    edited.write_text(edited.read_text().replace("100m", "150m"))
    (tmp_path / "README").write_text("mine")
    before = contents(tmp_path)

    assert f"{edited} is not as Plumb wrote it, and was kept" in write(tmp_path, a="2", c="2")
    after = contents(tmp_path)
    assert after.keys() == before.keys()
    assert [path.name for path in after if after[path] != before[path]] == ["StatefulSet.a.yaml"]


def test_a_size_that_is_in_force_stays_in_its_patch(tmp_path):
    write(tmp_path, a="1/1Gi")
    patch = yaml.safe_load((tmp_path / "shop/StatefulSet.a.yaml").read_text())
    assert patch["spec"]["template"]["spec"]["containers"] == [
        {"name": "app", "resources": {"requests": {"cpu": "1", "memory": "1Gi"}}}
    ]


def test_windows_line_ends_are_no_edit(tmp_path):
    write(tmp_path, a="100m")
    for path, content in contents(tmp_path).items():
        path.write_bytes(content.replace(b"\n", b"\r\n"))
    assert write(tmp_path, a="200m").startswith("Patches written: 1.")


@pytest.mark.parametrize("name", ["kustomization.yaml", "shop/kustomization.yml", "Kustomization"])
def test_a_kustomization_of_the_users_stops_all_writing(tmp_path, name):
    (tmp_path / "shop").mkdir()
    (tmp_path / name).write_bytes(b"resources: [caf\xe9]")
    before = contents(tmp_path)
    with pytest.raises(OccupiedError, match=name):
        write(tmp_path, a="100m")
    assert contents(tmp_path) == before


def test_what_a_patch_cannot_change_is_left_out_with_the_reason(tmp_path):
    scene = Scene()
    scene.aim(scene.add("once", kind="Job"), "1")
    owned = replace(scene.add("db"), owner=OwnerReference("Postgres", "main", "example.com/v1"))
    scene.cluster.workloads["StatefulSet"].put(owned)
    scene.aim(owned, "1")
    assert list(write_patches(tmp_path, scene.report().findings)) == [
        "warning: no patch for Job shop/once: a Job has no pod template that Plumb can patch",
        "warning: no patch for StatefulSet shop/db: Postgres main would undo it",
        "warning: there is nothing to patch",
    ]
    assert contents(tmp_path) == {}
