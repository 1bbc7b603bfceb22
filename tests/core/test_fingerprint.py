from prefer.core.fingerprint import compute_fingerprint


def test_compute_fingerprint_ignores_only_case_and_whitespace():
    assert compute_fingerprint((" Late\n parcel ", "\ud800")) == compute_fingerprint(
        ("late PARCEL", "\ud800")
    )
    rows = [("a b", "c"), ("a", "b c"), ("a b c",), ("a b c!",)]
    assert len({compute_fingerprint(row) for row in rows}) == 4
    assert len(bytes.fromhex(compute_fingerprint(rows[0]))) == 6
