"""A key's last use, and invitations that expire."""

import asyncio
import datetime

import pytest

from kogd.keys import KeyStore, files
from kogd.keys.membership import read_invitation
from kogd.keys.uses import last_use
from kogd_comm.wire.client import DaemonError
from kogd_comm.wire.curve import ClientKeys, public_key_of
from tests.frontends.zmq.harness import until, with_box


@with_box
async def test_a_use_is_recorded_once_a_minute_and_outside_the_key_file(box, command):
    client, _ = box.client(box.keys("ann")), box.keys("bob")
    (ann, _), written = box.store.credentials(), box.store.path.stat().st_mtime_ns
    with files.editing(box.store.path):  # as while `kogd keys add` runs
        await client.status()
        await until(lambda: last_use(box.store, ann))
    _, ann_row, bob_row = command("keys", "list")[1].splitlines()
    assert ann_row.endswith(f"{last_use(box.store, ann):%Y-%m-%d %H:%M}") and bob_row.endswith("not seen")

    (box.store.uses_folder / ann.proof).unlink()
    for _ in range(20):
        await client.status()
    assert last_use(box.store, ann) is None and box.store.path.stat().st_mtime_ns == written


@with_box
async def test_an_invitation_expires_only_if_it_was_not_used_in_time(box, command):
    late, prompt = (
        read_invitation(command("keys", "add", name, "--address", box.address, "--expires", lifetime)[1])
        for name, lifetime in (("late", "1ms"), ("prompt", "3d"))
    )
    left = box.store.credentials()[1].expires - datetime.datetime.now(datetime.UTC)
    assert datetime.timedelta(days=2.9) < left <= datetime.timedelta(days=3)
    await asyncio.sleep(0.01)
    with pytest.raises(DaemonError, match="expired"):
        await box.client(late.keys).status()
    assert "never; expired" in command("keys", "list")[1] and box.store.user_count() == 1

    await box.client(prompt.keys).status()
    await until(lambda: [each.expires is None for each in box.store.credentials()] == [False, True])


@with_box
async def test_a_first_use_does_not_undo_an_edit_that_it_waited_for(box):
    secret_key = box.store.add_key("bob", datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=1))
    [bob] = box.store.credentials()
    with files.editing(box.store.path):
        await box.client(ClientKeys(public_key_of(box.store.secret_key()), secret_key)).status()
        box.store.path.write_text(box.store.path.read_text().replace(bob.proof, "0" * 64))
    await until(lambda: last_use(box.store, bob))
    assert [(each.proof, each.expires) for each in box.store.credentials()] == [("0" * 64, bob.expires)]


@pytest.mark.parametrize("lifetime", ["soon", "0", "366d", "9" * 15 + "d"])
def test_a_bad_lifetime_is_refused_before_anyone_is_added(command, lifetime):
    status, printed, said = command("keys", "add", "ann", "--address", "box:1", "--expires", lifetime)
    assert (status, printed) == (1, "") and "--expires cannot be" in said and KeyStore().is_empty()


def test_a_key_file_gains_no_field_until_a_new_flag_is_used(command):
    command("keys", "add", "ann", "--address", "box:1")
    assert "expires" not in KeyStore().path.read_text()
