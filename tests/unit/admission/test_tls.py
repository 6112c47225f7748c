import time
from dataclasses import astuple, replace

import pytest

from plumb_admission.tls.bundle import GRACE, BundleMerger
from plumb_admission.tls.certificates import Identity, issue, renewed, split_bundle
from plumb_admission.tls.contexts import Rehearsals, TlsOptions, cipher_list, handshake_problem
from plumb_common.times import DAY

NOW = time.time()
HOST = "vpa-webhook.kube-system.svc"
OLD, NEW = (issue([HOST, "127.0.0.1", "::1"], NOW, 10 * DAY) for _ in range(2))


def problem(identity, bundle, host=HOST):
    return handshake_problem(TlsOptions().context(identity), bundle, host)


@pytest.mark.parametrize("host", [HOST, "127.0.0.1", "::1"])
def test_a_made_certificate_is_accepted_under_each_name(host):
    assert problem(OLD, NEW.ca_bundle + OLD.ca_bundle, host) == ""


def test_the_rehearsed_handshake_names_what_is_wrong():
    expired = issue([HOST], NOW - 2 * DAY, DAY)
    assert "issuer" in problem(OLD, NEW.ca_bundle)
    assert "issuer" in problem(OLD, b"")
    assert "mismatch" in problem(OLD, OLD.ca_bundle, "elsewhere.svc")
    assert "expired" in problem(expired, expired.ca_bundle)
    assert problem(OLD, b"\xff junk") == "the bundle is not PEM"


def test_a_rehearsal_is_repeated_once_anything_could_have_changed(monkeypatch):
    identity, rehearsals = issue([HOST], NOW, DAY), Rehearsals()
    server = TlsOptions().context(identity)

    def handshakes_by(seconds):
        monkeypatch.setattr(time, "time", lambda: NOW + seconds)
        assert rehearsals.problem(server, identity.ca_bundle, HOST) == ""
        return server.session_stats()["accept"]

    moments = (0, 30, 61, DAY - 10, DAY + 1)
    assert [handshakes_by(seconds) for seconds in moments] == [1, 1, 2, 3, 4]
    assert "issuer" in rehearsals.problem(server, NEW.ca_bundle, HOST)
    assert "mismatch" in rehearsals.problem(server, identity.ca_bundle, "elsewhere.svc")


@pytest.mark.parametrize("heading", ["", "\ufeff", "# Zertifikat für den Webhook\n\n"])
def test_pem_may_have_a_heading_and_windows_line_ends(heading):
    parts = (heading.encode() + part.replace(b"\n", b"\r\n") for part in astuple(OLD))
    saved = Identity(*parts)
    saved.validate()
    assert problem(saved, saved.ca_bundle) == ""


def test_a_certificate_is_replaced_halfway_and_its_ca_kept_until_it_expires():
    assert renewed(OLD, [HOST], NOW + 4 * DAY, 10 * DAY) is OLD
    second = renewed(OLD, [HOST], NOW + 6 * DAY, 10 * DAY)
    assert second.key != OLD.key
    assert OLD.ca_bundle in second.ca_bundle
    third = renewed(second, [HOST], NOW + 12 * DAY, 10 * DAY)
    assert OLD.ca_bundle not in third.ca_bundle
    assert len(split_bundle(third.ca_bundle)) == 2


def test_replicas_with_different_names_settle_on_one_certificate():
    both = renewed(OLD, ["other.svc"], NOW, 10 * DAY)
    assert problem(both, both.ca_bundle, "other.svc") == ""
    assert renewed(both, [HOST], NOW, 10 * DAY) is both


DAMAGED = {
    "does not belong": replace(OLD, key=NEW.key),
    "certificate is not in PEM": replace(OLD, certificate=OLD.certificate[:200]),
    "key is not": Identity(b"", b"", b""),
    "CA is not": replace(OLD, ca_bundle=OLD.ca_bundle[:200]),
}


@pytest.mark.parametrize(("words", "damaged"), DAMAGED.items(), ids=DAMAGED)
def test_damage_is_named_and_a_damaged_secret_is_replaced(words, damaged):
    with pytest.raises(ValueError, match=words):
        damaged.validate()
    mended = renewed(damaged, [HOST], NOW, 10 * DAY)
    assert problem(mended, mended.ca_bundle) == ""


def test_another_ca_stays_registered_for_the_grace_period_or_while_it_is_needed():
    merger = BundleMerger()
    both = merger.merge(OLD.ca_bundle, NEW.ca_bundle, 0, may_drop=True)
    assert both == NEW.ca_bundle + OLD.ca_bundle
    assert merger.merge(both, NEW.ca_bundle, GRACE - 1, may_drop=True) == both
    assert merger.merge(both, NEW.ca_bundle, GRACE, may_drop=False) == both
    assert merger.merge(both, NEW.ca_bundle, GRACE, may_drop=True) == NEW.ca_bundle


def test_replicas_with_different_cas_agree_on_a_bundle():
    both = NEW.ca_bundle + OLD.ca_bundle
    assert BundleMerger().merge(both, OLD.ca_bundle, 0, may_drop=True) == both
    assert BundleMerger().merge(b"junk", OLD.ca_bundle, 0, may_drop=True) == OLD.ca_bundle


def test_ciphers_are_named_as_go_names_them():
    text = "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256:TLS_AES_128_GCM_SHA256, "
    assert cipher_list(text) == "ECDHE-RSA-AES128-GCM-SHA256"
    with pytest.raises(ValueError, match="is not one of TLS_ECDHE"):
        cipher_list("TLS_RSA_WITH_RC4_128_SHA")
