"""Versioned JSON files and saved settings."""

import pytest

from forno.errors import FornoError, NewerFormatError
from forno.storage.records import check_settings, read_record, write_record


def test_record_round_trips_unless_its_version_is_newer(tmp_path):
    path = tmp_path / "record.json"
    assert read_record(path, 2) is None
    write_record(path, 2, {"name": "crème"})
    assert read_record(path, 2) == read_record(path, 3) == {"name": "crème"}
    with pytest.raises(NewerFormatError, match="version 2"):
        read_record(path, 1)


@pytest.mark.parametrize("content", [b"", b"[1]", b"3", b"{}", b'{"version": "1"}', b"\xff\x00{"])
def test_corrupt_record_is_reported_with_its_path_and_hint(tmp_path, content):
    (tmp_path / "record.json").write_bytes(content)
    with pytest.raises(FornoError, match=r"record\.json is corrupt .* Delete it\.$"):
        read_record(tmp_path / "record.json", 1, "Delete it.")


def test_only_saved_settings_are_compared(tmp_path):
    check_settings({"seed": 1, "size": 8}, {"seed": 1, "added_later": 2}, tmp_path)
    with pytest.raises(FornoError, match="seed was None, not 1"):
        check_settings({"seed": None}, {"seed": 1}, tmp_path)
