"""Each loop against the method of `bytes` that it stands in for."""

import itertools

from hypothesis import example, given
from hypothesis import strategies as st

from proxy.protocols import scanning

BYTES = st.lists(st.sampled_from(b"\r\r\n\n \t09/:a\0\xff"), max_size=24).map(bytes)
PLACES = st.integers(0, 25)


def test_a_line_ends_where_find_says_in_every_short_text():
    for size in range(8):
        for text in map(bytes, itertools.product(b"\r\na", repeat=size)):
            for start in range(size + 1):
                assert scanning.line_end(text, start) == text.find(b"\r\n", start)


@given(BYTES, PLACES, PLACES)
@example(b"9" * 24, 0, 24)
def test_a_part_is_searched_trimmed_and_read_as_its_slice_would_be(text, one, other):
    start, end = sorted(min(place, len(text)) for place in (one, other))
    part = text[start:end]
    assert scanning.index_of(text, ord(":"), start, end) == start + len(part.partition(b":")[0])
    assert text[scanning.after_blanks(text, start, end) : end] == part.lstrip(b" \t")
    assert text[start : scanning.before_blanks(text, start, end)] == part.rstrip(b" \t")
    assert scanning.number_in(text, start, end) == (int(part) if part.isdigit() else -1)
    assert scanning.joined(text[:start], text[start:]) == text
