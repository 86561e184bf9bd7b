"""Reading text/event-stream."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from agent_reach.connectors.http.sse import EventStream

STREAM = "\ufeffid: 1\r\ndata: a\u2028b\r\ndata\r\ndata:  工\r\n\r\n"

STREAM += ": note\revent: x\rdata:{}\r\rretry: 1500\n\nid: 2\ndata: cut"


@given(st.sets(st.integers(1, len(STREAM.encode()) - 1)))
def test_an_event_stream_reads_the_same_however_it_is_cut(cuts):
    stream, data, edges = EventStream("", 100), STREAM.encode(), [0, *sorted(cuts), None]
    events = [event for start, end in pairwise(edges) for event in stream.feed(data[start:end])]
    assert events == [("message", "1", "a\u2028b\n\n 工".encode()), ("x", "", b"{}")]
    assert (stream.last_id, stream.retry) == ("1", 1.5)


def test_an_endless_event_is_not_held_in_memory():
    [large, small] = EventStream("", 100).feed(b"data: " + b"x" * 10_000 + b"\ndata: y\n\ndata: z\n\n")
    assert 100 < len(large.data) < 200 and small.data == b"z"
