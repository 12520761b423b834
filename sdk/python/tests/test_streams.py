"""Events, through pauses and broken connections."""

import json
import threading

from harness import SERVICE_KEY, TIMEOUT
from stand_in import call

from holdfast import Client, tool
from holdfast._api.events import FrameParser, LiveTexts, to_event


@tool(approval=True)
def refund(cents: int) -> str:
    """Pay a customer back."""
    return f"paid {cents}"


def stored_types(events):
    return [event.type for event in events if event.id is not None]


def test_a_stream_ends_at_a_pause_and_goes_on_from_there(make_agent, model):
    model.on("go", call("refund", cents=5))
    agent = make_agent(tools=[refund])
    before = list(agent.stream_sync("go"))
    pause = before[-1]
    after = list(agent.stream_resume_sync(pause.execution_id, {pause.interrupts[0].id: "approve"}))
    assert stored_types(before) == ["execution_started", "message_completed", "execution_interrupted"]
    assert stored_types(after) == [
        "execution_resumed",
        "tool_call_started",
        "tool_call_completed",
        "message_completed",
        "execution_completed",
    ]
    assert stored_types(agent.stream_sync("go", on_interrupt=lambda _: True)) == stored_types(before + after)


def test_a_joined_stream_goes_past_the_pauses_that_were_answered(make_agent, model, unique):
    model.on("go", call("refund", cents=1), call("refund", cents=2))
    agent = make_agent(tools=[refund])
    first = agent.run_sync("go", thread=unique)
    second = agent.resume_sync(first, {first.interrupts[0].id: True})
    *_, last = agent.stream_sync("go", thread=unique)
    assert last.interrupts == second.interrupts


def test_leaving_a_stream_leaves_the_execution_running(make_agent, model):
    release = threading.Event()
    model.on("go", lambda _: release.wait(TIMEOUT) and "finished")
    agent = make_agent()
    execution_id = next(agent.stream_sync("go")).execution_id
    release.set()
    assert agent.wait_sync(execution_id).output == "finished"


def test_no_text_is_lost_or_doubled_when_connections_break(make_agent, model, relay, server):
    pieces = ["Grüße, ", "line\u2028break, ", "and 世界", " at the end."]
    go_on = threading.Semaphore(0)

    def reply(_):
        for piece in pieces:
            yield piece
            go_on.acquire(timeout=TIMEOUT)

    model.on("go", reply)
    events = []
    texts = []
    for event in make_agent(url=relay.url).stream_sync("go"):
        events.append(event)
        if event.type != "message_delta":
            continue
        assert event.offset == len("".join(texts).encode())
        texts.append(event.text)
        if len(texts) < 3:
            relay.cut()
            go_on.release()
        elif len(texts) == 3:
            # The message is completed while this subscriber is away, so the server has no delta left to send it.
            relay.is_open.clear()
            relay.cut()
            go_on.release(2)
            with Client(server.url, SERVICE_KEY) as client:
                assert client.get_execution(event.execution_id, wait=TIMEOUT).status == "completed"
            relay.is_open.set()
    assert texts == pieces
    assert stored_types(events) == ["execution_started", "message_completed", "execution_completed"]


def test_frames_may_be_cut_anywhere_and_may_be_of_a_newer_server():
    newer = {"type": "cost_updated", "execution_id": "e", "cents": 3}
    known = {"type": "warning", "execution_id": "e", "message": "é\u2028", "severity": 2}
    frames = [json.dumps(event, ensure_ascii=False) for event in (newer, known)]
    stream = f": alive\n\nid: 7\r\ndata: {frames[0]}\r\n\r\nevent: warning\ndata: {frames[1]}\n\n".encode()
    parser = FrameParser()
    first, second = [to_event(event) for byte in stream for event in parser.feed(bytes([byte]))]
    assert (first.type, first.id, first.data) == ("unknown", 7, newer)
    assert (second.id, second.message, second.severity) == (None, "é\u2028", 2)


def test_the_text_of_a_retry_is_not_taken_for_a_repeat():
    delta = {"type": "message_delta", "message_id": "m", "text": "Hello", "offset": 0}
    retry = {"type": "model_retry"}
    texts = LiveTexts()
    assert [texts.reconcile(event) for event in (delta, delta, retry, delta)] == [[delta], [], [retry], [delta]]
