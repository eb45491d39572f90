from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from footfall_server.auth import Grant


@given(st.lists(st.text("aé.*", max_size=6), max_size=3), st.text("aé.", min_size=1, max_size=6))
def test_patterns_match_as_shell_wildcards(patterns, name):
    expected = any(fnmatchcase(name, pattern) for pattern in patterns)
    assert Grant("game", "read", tuple(patterns)).includes_counter(name) == expected


@pytest.mark.parametrize("pattern", ["a?", "a[b]", "a.", "AB", "a"])
def test_only_asterisk_is_special(pattern):
    grant = Grant("game", "read", (pattern,))
    assert grant.includes_counter(pattern)
    assert not grant.includes_counter("ab")
