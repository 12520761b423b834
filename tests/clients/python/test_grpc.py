"""A client that protoc generates from the shipped .proto."""

import base64
import hashlib
import hmac
import json
import socket
import sys
import time

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from support import PATIENCE, ROOT, call, doing

SERVICE = "holdfast.v1.Executions"
WAIT = {"seconds": PATIENCE}
ANN, BOB = "ann-0123456789abcdef", "bob-0123456789abcdef"
KEYS = {"HOLDFAST_API_KEYS": f"ann:{ANN},bob:{BOB}"}
WRITE = doing(call("write_file", file_path="a.txt", content="one"))
SLOW = [{"replies": [{"text": "Never finished.", "delay_ms": 3_600_000}]}]
Code = grpc.StatusCode

sys.path.append(str(ROOT / "proto"))
pb, services = grpc.protos_and_services("holdfast/v1/holdfast.proto")


class Client:
    def __init__(self, server, key=None, options=()):
        self.server, self.metadata = server, [("authorization", f"Bearer {key}")] if key else []
        address = server.logged(r"gRPC is at (\S+)\s")[1]
        self.channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0), *options])
        self.stub = services.ExecutionsStub(self.channel)

    def call(self, verb, **fields):
        request = getattr(pb, f"{verb}ExecutionRequest")(**fields)
        return getattr(self.stub, f"{verb}Execution")(request, metadata=self.metadata, timeout=2 * PATIENCE)

    def refusal(self, verb, **fields):
        with pytest.raises(grpc.RpcError) as refused:
            answer = self.call(verb, **fields)
            if verb == "Watch":
                list(answer)
        self.error = refused.value
        return codes(refused.value)


@pytest.fixture
def connect(serve):
    def start(*args, key=None, **kwargs):
        return Client(serve(*args, flags=["--grpc-listen", "127.0.0.1:0"], **kwargs), key)

    return start


def codes(error):
    return error.code(), dict(error.trailing_metadata()).get("holdfast-code")


def kind(event):
    return event.WhichOneof("kind")


def stored(events):
    return [event for event in events if event.HasField("position")]


def first(events, wanted):
    return next(event for event in events if kind(event) == wanted)


def test_a_run_streams_meets_an_approval_and_is_resumed(connect):
    script = [{"replies": [WRITE[0]["replies"][0], {"text": "It is written.", "delay_ms": 20}]}]
    client = connect(script, agent={"limits": {"approval_timeout": 3600}})
    execution = client.call("Start", text="Write.", thread_id="t")
    events = client.call("Watch", id=execution.id)

    [interrupt] = first(events, "execution_interrupted").execution_interrupted.interrupts
    assert (interrupt.name, interrupt.kind) == ("write_file", pb.INTERRUPT_KIND_APPROVAL)
    assert interrupt.args.fields["content"].string_value == "one"
    assert 3000 < interrupt.expires_at.ToSeconds() - time.time() <= 3600
    assert list(client.call("Get", id=execution.id).interrupts) == [interrupt]
    interrupt.args.fields["content"].string_value = "two"
    done = client.call(
        "Resume", id=execution.id, decisions={interrupt.id: {"edit": {"args": interrupt.args}}}, wait=WAIT
    )

    assert (done.status, done.output) == (pb.EXECUTION_STATUS_COMPLETED, "It is written.")
    rest = list(events)
    assert [kind(event) for event in stored(rest)] == [
        "execution_resumed",
        "tool_call_started",
        "tool_call_completed",
        "message_completed",
        "execution_completed",
    ]
    assert dict(rest[0].execution_resumed.decisions) == {interrupt.tool_call_id: pb.DECISION_KIND_EDIT}
    assert "".join(event.message_delta.text for event in rest) == "It is written."
    assert client.server.api("GET", "threads/t/files/workspace/a.txt") == b"two"


def test_a_client_reconnects_from_a_position_after_a_crash(connect):
    client = connect(WRITE)
    paused = client.call("Start", text="Write.", wait=WAIT)
    events = client.call("Watch", id=paused.id)
    seen = first(events, "execution_interrupted").position
    client.server.kill()
    with pytest.raises(grpc.RpcError):
        list(events)

    client = Client(client.server.start())
    client.call("Resume", id=paused.id, decisions={paused.interrupts[0].id: {"approve": {}}}, wait=WAIT)
    whole, rest = (stored(client.call("Watch", id=paused.id, after=after)) for after in (0, seen))
    assert kind(rest[0]) == "execution_resumed"
    assert rest == [event for event in whole if event.position > seen]
    assert list(client.call("Watch", id=paused.id, after=rest[-1].position)) == []


def test_a_busy_thread_refuses_or_queues_and_a_cancel_ends_the_stream(connect):
    client = connect(SLOW)
    running = client.call("Start", text="Go.", thread_id="t")
    events = client.call("Watch", id=running.id)
    first(events, "execution_started")
    assert client.refusal("Start", text="Again.", thread_id="t") == (Code.FAILED_PRECONDITION, "thread_busy")
    queued = client.call("Start", text="Again.", thread_id="t", on_busy=pb.ON_BUSY_ENQUEUE, limits={"max_seconds": 0.1})
    assert queued.status == pb.EXECUTION_STATUS_QUEUED

    assert client.call("Cancel", id=running.id, wait=WAIT).status == pb.EXECUTION_STATUS_CANCELLED
    assert kind(list(events)[-1]) == "execution_cancelled"
    assert client.call("Get", id=queued.id, wait=WAIT).error.code == "time_limit"


def test_a_start_brings_blocks_files_and_exact_values_once(connect):
    client, pdf = connect(), b"%PDF-1.4\n%%EOF"
    values = {
        "odd": {"int_value": 2**53 + 1},
        "huge": {"uint_value": 2**64 - 1},
        "more": {"list_value": {"values": [{}, {"double_value": 1.0}, {"string_value": "\0é"}, {"bool_value": True}]}},
    }
    request = {
        "messages": [{"content": [{"text": "Read."}, {"pdf": pdf}], "id": "m"}],
        "files": {"data.bin": b"\xff\0"},
        "metadata": {"fields": values},
        "context": {"fields": {"team": {"string_value": "a"}}},
        "thread_id": "t",
        "idempotency_key": "k",
    }
    done = client.call("Start", **request, wait=WAIT)

    assert done.metadata == pb.Object(fields=values)
    metadata = {"odd": 2**53 + 1, "huge": 2**64 - 1, "more": [None, 1.0, "\0é", True]}
    assert client.server.api("GET", f"executions/{done.id}")["metadata"] == metadata
    assert client.server.api("GET", "threads/t/files/workspace/data.bin") == b"\xff\0"
    message = client.server.api("GET", "threads/t/messages")["items"][0]
    assert (message["id"], base64.b64decode(message["content"][1]["data"])) == ("m", pdf)
    assert client.call("Start", **request) == done
    assert client.refusal("Start", text="Other.", idempotency_key="k") == (
        Code.ALREADY_EXISTS,
        "idempotency_key_reused",
    )


def test_bad_requests_name_their_cause(connect):
    client = connect(WRITE)
    for fields, cause in [
        ({}, "one of `text` and `messages`"),
        ({"text": "Go.", "thread_id": "a b"}, "a thread id is"),
        ({"text": "Go.", "on_busy": 99}, "on_busy"),
        ({"text": "Go.", "wait": {"seconds": -1}}, "wait"),
        ({"text": "Go.", "metadata": {"fields": {"n": {"double_value": float("nan")}}}}, "finite"),
        ({"messages": [{"content": [{}]}]}, "a block needs"),
    ]:
        assert client.refusal("Start", **fields) == (Code.INVALID_ARGUMENT, "invalid_request")
        assert cause in client.error.details()
    assert client.refusal("Start", text="Go.", agent="nobody") == (Code.NOT_FOUND, "unknown_agent")
    assert client.refusal("Start", text="Go.", files={"a": bytes(33 << 20)}) == (Code.RESOURCE_EXHAUSTED, "too_large")
    assert client.refusal("Get", id="nonsense") == (Code.NOT_FOUND, "not_found")
    assert client.server.api("GET", "executions")["items"] == []

    paused = client.call("Start", text="Write.", files={"a": bytes(5 << 20)}, wait=WAIT)
    assert client.refusal("Resume", id=paused.id) == (Code.INVALID_ARGUMENT, "invalid_decisions")
    undecided = {paused.interrupts[0].id: {}}
    assert client.refusal("Resume", id=paused.id, decisions=undecided) == (Code.INVALID_ARGUMENT, "invalid_request")


def test_keys_are_needed_and_keep_users_apart(connect):
    ann = connect(WRITE, env=KEYS, key=ANN)
    paused = ann.call("Start", text="Write.", thread_id="t", wait=WAIT)
    for key, refusal in [
        (None, (Code.UNAUTHENTICATED, "unauthorized")),
        ("not-one-of-the-keys", (Code.UNAUTHENTICATED, "unauthorized")),
        (BOB, (Code.NOT_FOUND, "not_found")),
    ]:
        for verb in ("Get", "Watch", "Resume", "Cancel"):
            assert Client(ann.server, key).refusal(verb, id=paused.id) == refusal
    assert Client(ann.server).refusal("Start", text="Go.") == (Code.UNAUTHENTICATED, "unauthorized")
    assert Client(ann.server, BOB).call("Start", text="Go.", thread_id="t").id != paused.id

    ann.metadata = [("x-api-key", ANN)]
    ann.call("Resume", id=paused.id, decisions={paused.interrupts[0].id: {"reject": {"message": "No."}}})
    assert first(ann.call("Watch", id=paused.id), "execution_resumed").execution_resumed.decided_by == "ann"


def test_an_admin_cancels_any_execution_and_reads_none_of_it(connect):
    key = "root-0123456789abcdef"
    ann = connect(SLOW, env={"HOLDFAST_API_KEYS": f"ann:{ANN},root:{key}:admin"}, key=ANN)
    running = ann.call("Start", text="Go.", metadata={"fields": {"note": {"string_value": "Private."}}})
    admin = Client(ann.server, key)
    cancelled = admin.call("Cancel", id=running.id, wait=WAIT)
    assert (cancelled.status, cancelled.user) == (pb.EXECUTION_STATUS_CANCELLED, "ann")
    assert "Private." in str(running) and "Private." not in str(cancelled)
    assert admin.refusal("Get", id=running.id) == (Code.NOT_FOUND, "not_found")
    assert ann.call("Get", id=running.id).cancelled_by_admin


def test_http_and_grpc_share_one_rate_limit(connect):
    client = connect(env=KEYS | {"HOLDFAST_REQUESTS_PER_MINUTE": "1"}, key=ANN)
    client.server.api("GET", "me", headers={"X-Api-Key": ANN})
    assert client.refusal("Start", text="Go.") == (Code.RESOURCE_EXHAUSTED, "rate_limited")
    assert 0 < int(dict(client.error.trailing_metadata())["retry-after"]) <= 60


def test_a_stream_ends_with_its_token(connect):
    secret = "s" * 32
    client = connect(SLOW, env={"HOLDFAST_JWT_SECRET": secret})

    def sign_in(seconds):
        def encode(data):
            return base64.urlsafe_b64encode(data).decode().rstrip("=")

        parts = ({"alg": "HS256"}, {"sub": "ann", "exp": int(time.time()) + seconds})
        signed = ".".join(encode(json.dumps(part).encode()) for part in parts)
        token = f"{signed}.{encode(hmac.digest(secret.encode(), signed.encode(), hashlib.sha256))}"
        client.metadata = [("authorization", f"Bearer {token}")]

    sign_in(3600)
    running = client.call("Start", text="Go.")
    # With the leeway, it has a few seconds left.
    sign_in(-27)
    assert client.refusal("Watch", id=running.id) == (Code.UNAUTHENTICATED, "unauthorized")


def test_without_keys_it_stays_on_loopback(connect, serve):
    foreign = Client(connect().server, options=[("grpc.default_authority", "a.example")])
    assert foreign.refusal("Start", text="Go.") == (Code.PERMISSION_DENIED, "forbidden")
    with pytest.raises(AssertionError, match=r"HOLDFAST_GRPC_LISTEN: 0\.0\.0\.0:0 is not a loopback address"):
        serve(env={"HOLDFAST_GRPC_LISTEN": "0.0.0.0:0"})
    assert "gRPC" not in (serve().folder / "log").read_text()


def test_a_command_cannot_reach_the_port_though_it_is_listed(serve):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    if serve().api("GET", "agents/helper")["sandbox"]["isolation"] != "bubblewrap":
        pytest.skip("only bubblewrap holds a list of hosts")
    script = doing(call("execute", command=f"curl -s http://{address}/"))
    agent = {"auto_approve": True, "sandbox": {"network": [address]}}
    client = Client(serve(script, agent=agent, flags=["--grpc-listen", address]))
    result = first(client.call("Watch", id=client.call("Start", text="Go.").id), "tool_call_completed")
    assert f"{address} is this server itself" in result.tool_call_completed.content


def test_reflection_describes_the_service_without_a_key(connect):
    database = ProtoReflectionDescriptorDatabase(connect(env=KEYS).channel)
    assert {SERVICE, "grpc.health.v1.Health"} <= set(database.get_services())
    [service] = database.FindFileContainingSymbol(SERVICE).service
    assert [it.name for it in service.method] == list(pb.DESCRIPTOR.services_by_name["Executions"].methods_by_name)
    assert database.FindFileByName("google/protobuf/timestamp.proto").package == "google.protobuf"


def test_health_follows_a_drain_which_tells_streams_to_reconnect(connect):
    client = connect(SLOW, env=KEYS | {"HOLDFAST_DRAIN_SECONDS": "3600"}, key=ANN)
    health, answer = health_pb2_grpc.HealthStub(client.channel), health_pb2.HealthCheckResponse
    assert health.Check(health_pb2.HealthCheckRequest(), timeout=PATIENCE).status == answer.SERVING
    statuses = health.Watch(health_pb2.HealthCheckRequest(service=SERVICE), timeout=PATIENCE)
    assert next(statuses).status == answer.SERVING
    running = client.call("Start", text="Go.")
    events = client.call("Watch", id=running.id)
    first(events, "execution_started")

    client.server.terminate()
    assert next(statuses).status == answer.NOT_SERVING
    client.server.terminate()
    with pytest.raises(grpc.RpcError) as ended:
        list(events)
    assert codes(ended.value) == (Code.UNAVAILABLE, "unavailable")
    client.server.logged("stopped")


def test_a_stream_of_a_deleted_thread_is_not_taken_for_an_end(connect):
    client = connect(WRITE)
    events = client.call("Watch", id=client.call("Start", text="Write.", thread_id="t").id)
    first(events, "execution_interrupted")
    client.server.api("DELETE", "threads/t")
    with pytest.raises(grpc.RpcError) as ended:
        list(events)
    assert codes(ended.value) == (Code.NOT_FOUND, "not_found")


def test_only_a_reviewer_resumes_and_gets_no_content(connect):
    keys = ", ".join(f'{{ user = "{name}", key_env = "{name}", groups = ["finance"] }}' for name in ("ANN", "BOB"))
    ann = connect(
        WRITE,
        key=ANN,
        agent={"interrupt_on": {"write_file": {"reviewers": ["finance"]}}},
        files={"holdfast.toml": f"api_keys = [{keys}]"},
        env={"ANN": ANN, "BOB": BOB},
    )
    paused = ann.call("Start", text="Write.", wait=WAIT)
    [interrupt] = paused.interrupts
    assert list(interrupt.reviewers) == ["finance"]
    resume = {"id": paused.id, "decisions": {interrupt.id: {"approve": {}}}, "wait": WAIT}
    assert ann.refusal("Resume", **resume) == (Code.PERMISSION_DENIED, "forbidden")

    bob = Client(ann.server, BOB)
    done = bob.call("Resume", **resume)
    assert (done.status, done.HasField("output")) == (pb.EXECUTION_STATUS_COMPLETED, False)
    assert bob.refusal("Get", id=paused.id) == (Code.NOT_FOUND, "not_found")
    assert ann.call("Get", id=paused.id).output == "Done."
