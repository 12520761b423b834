import base64
import hashlib
import json
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest
from stand_ins import HANG_UP

TOKEN = "token-of-the-server"
ID = "55c1c993-1124-47f9-b823-514ba3849a9a"
JOB = {"executable": "/bin/true", "resources": {"node_count": 1}}
PAGE = "?limit=20&offset=0"
ALLOCATION = {"project_id": "p", "allocation_id": "a"}
ALLOCATIONS = "/account/projects/p/project_allocations"
AT = {"machine": ID}
FILE = {**AT, "path": "/a"}
MOVED = {"path": "/a", "target_path": "/b"}

PUBLIC = {
    "facility_get": ({}, "GET /facility"),
    "facility_list_sites": ({}, f"GET /facility/sites{PAGE}"),
    "facility_get_site": ({"site_id": "s"}, "GET /facility/sites/s"),
    "status_list_resources": ({"current_status": "up"}, f"GET /status/resources{PAGE}&current_status=up"),
    "status_get_resource": ({"name": ID}, "GET /status/resources/@"),
    "status_list_incidents": ({}, f"GET /status/incidents{PAGE}"),
    "status_get_incident": ({"incident_id": "i"}, "GET /status/incidents/i"),
    "status_list_events": ({}, f"GET /status/events{PAGE}"),
    "status_get_event": ({"event_id": "e"}, "GET /status/events/e"),
    "account_list_capabilities": ({}, f"GET /account/capabilities{PAGE}"),
    "account_get_capability": ({"capability_id": "c"}, "GET /account/capabilities/c"),
}
READS = {
    "account_list_projects": ({}, "GET /account/projects"),
    "account_get_project": ({"project_id": "p ?#é"}, "GET /account/projects/p%20%3F%23%C3%A9"),
    "account_list_allocations": ({"project_id": "p"}, f"GET {ALLOCATIONS}"),
    "account_get_allocation": (ALLOCATION, f"GET {ALLOCATIONS}/a"),
    "account_list_user_allocations": (ALLOCATION, f"GET {ALLOCATIONS}/a/user_allocations"),
    "compute_get_job_status": ({**AT, "job_id": "7[1].pbs"}, "GET /compute/status/@/7%5B1%5D.pbs?historical=true"),
    "compute_list_jobs": ({**AT, "historical": False}, f"POST /compute/status/@{PAGE}&historical=false"),
    "filesystem_ls": ({**FILE, "show_hidden": True}, "GET /filesystem/ls/@?path=/a&showHidden=true"),
    "filesystem_stat": ({**AT, "path": "/a&b=c"}, "GET /filesystem/stat/@?path=/a%26b%3Dc"),
    "filesystem_cat": (FILE, "GET /filesystem/view/@?path=/a&size=1048576"),
    "filesystem_view": ({**FILE, "offset": 5}, "GET /filesystem/view/@?path=/a&size=16000&offset=5"),
    "filesystem_head": (FILE, "GET /filesystem/head/@?path=/a&lines=50"),
    "filesystem_tail": ({**FILE, "lines": 3}, "GET /filesystem/tail/@?path=/a&lines=3"),
    "filesystem_checksum": (FILE, "GET /filesystem/checksum/@?path=/a"),
    "filesystem_download": (FILE, "GET /filesystem/download/@?path=/a"),
    "task_list": ({}, "GET /task"),
    "task_get": ({"task_id": "t"}, "GET /task/t"),
}
WRITES = {
    "compute_submit_job": ({**AT, "jobspec": JOB}, "POST /compute/job/@", JOB),
    "compute_update_job": ({**AT, "job_id": "7", "jobspec": JOB}, "PUT /compute/job/@/7", JOB),
    "compute_cancel_job": ({**AT, "job_id": "7"}, "DELETE /compute/cancel/@/7"),
    "filesystem_mkdir": ({**FILE, "parent": True}, "POST /filesystem/mkdir/@", {"path": "/a", "parent": True}),
    "filesystem_rm": (FILE, "DELETE /filesystem/rm/@?path=/a"),
    "filesystem_chmod": ({**FILE, "mode": "750"}, "PUT /filesystem/chmod/@", {"path": "/a", "mode": "750"}),
    "filesystem_chown": ({**FILE, "group": "g"}, "PUT /filesystem/chown/@", {"path": "/a", "group": "g"}),
    "filesystem_mv": ({**AT, "src": "/a", "dst": "/b"}, "POST /filesystem/mv/@", MOVED),
    "filesystem_cp": ({**AT, "src": "/a", "dst": "/b"}, "POST /filesystem/cp/@", MOVED),
    "filesystem_symlink": (
        {**AT, "target": "/a", "link_path": "/b"},
        "POST /filesystem/symlink/@",
        {"path": "/a", "link_path": "/b"},
    ),
    "filesystem_compress": (
        {**AT, "paths": ["/a"], "archive": "/b.tar.xz"},
        "POST /filesystem/compress/@",
        {"path": "/a", "target_path": "/b.tar.xz", "compression": "xz"},
    ),
    "filesystem_extract": (
        {**AT, "archive": "/a.TGZ", "dest": "/b"},
        "POST /filesystem/extract/@",
        {"path": "/a.TGZ", "target_path": "/b", "compression": "gzip"},
    ),
    "task_cancel": ({"task_id": "t"}, "DELETE /task/t"),
}
CALLS = PUBLIC | READS | WRITES


def task(status, result=None, **more):
    return {"id": "t", "status": status, "result": result, **more}


@pytest.fixture(autouse=True)
def _local(tool, service):
    tool.env |= {"ALCF_IRI_URL": service.url, "GLOBUS_AUTH_URL": service.url}
    tool.env |= {"ALCF_API_TOKEN": TOKEN, "ALCF_IRI_ALLOW_UNSAFE": "1"}
    Path(tool.env["HOME"]).mkdir(exist_ok=True)


def test_there_are_43_and_exactly_the_writes_ask(tool):
    tools = {name.removeprefix("alcf_"): one for name, one in tool.definitions.items() if "iri" in one["tags"]}
    assert len(tools) == 43
    assert tools.keys() - CALLS.keys() == {"auth_start_reauth", "auth_complete_reauth"}
    needs = {name: one["requires"].get("env", []) for name, one in tools.items()}
    assert {name for name, one in tools.items() if one.get("approval")} == WRITES.keys()
    assert {name for name in tools if "ALCF_IRI_ALLOW_UNSAFE" in needs[name]} == WRITES.keys()
    assert {name for name in tools if not needs[name]} == PUBLIC.keys()


@pytest.mark.parametrize("action", CALLS)
def test_each_tool_sends_its_request(tool, service, action):
    arguments, line, *body = CALLS[action]
    service.answers = [task("completed")]
    tool(f"alcf_{action}", **arguments)
    method, url = line.replace("@", ID).split()
    path, _, query = url.partition("?")
    assert service.seen() == [(method, path, dict(parse_qsl(query)), body[0] if body else None)]
    assert service.requests[0].headers.get("authorization") == (None if action in PUBLIC else f"Bearer {TOKEN}")


def test_a_machine_is_found_by_its_name(tool, service):
    resources = [{"id": ID, "name": "Polaris"}, {"id": "other", "name": "Crux"}]
    service.answers = [resources, (204, b""), resources]
    assert tool("alcf_compute_cancel_job", machine="polaris", job_id="7") == {"ok": True}
    assert service.requests[1].path == f"/compute/cancel/{ID}/7"
    assert "It has crux, polaris." in tool.error("alcf_status_get_resource", name="theta")


def test_a_full_page_points_to_the_next(tool, service):
    service.answers = [[1, 2], [3]]
    assert tool("alcf_status_list_events", limit=2, offset=4) == {"next_offset": 6, "items": [1, 2]}
    assert tool("alcf_status_list_events", limit=2, offset=6) == {"next_offset": None, "items": [3]}


def test_a_storage_task_is_awaited(tool, service):
    service.answers = [{"task_id": "t"}, task("active"), task("completed", {"output": []})]
    assert tool("alcf_filesystem_ls", **FILE) == {"task_id": "t", "status": "completed", "result": {"output": []}}
    service.answers = [{"task_id": "t"}, task("failed", {"output": "No such file"})]
    assert "No such file" in tool.error("alcf_filesystem_ls", **FILE)
    service.answers = [{"task_id": "t"}, (500, {})]
    assert "accepted task t: do not repeat it" in tool.error("alcf_filesystem_rm", **FILE)


def test_bulk_goes_to_files(tool, service):
    service.answers = [{"task_id": "t"}, task("completed", {"output": "AP8="})]
    saved = tool("alcf_filesystem_download", **AT, path="/home/ann/out.bin")
    file = tool.workspace / saved["file"]
    assert (file.name, file.read_bytes()) == ("out.bin", b"\0\xff")
    command = {"command": "download", "args": {"path": "/home/ann/out.bin"}}
    service.answers = [task("completed", {"output": "AP8="}, command=command)]
    assert tool("alcf_task_get", task_id="t") == saved
    service.answers = [projects := [{"id": str(number)} for number in range(9000)]]
    text = tool.text("alcf_account_list_projects")
    assert len(text) < 20_100
    assert json.loads((tool.workspace / text.split()[-1].removesuffix(".]")).read_text()) == projects


@pytest.mark.parametrize(("answer", "unsure"), [(HANG_UP, True), ((504, {}), True), ((429, {}), False)])
def test_a_write_is_sent_once(tool, service, answer, unsure):
    service.answers = [answer, {"id": "7"}]
    assert ("may have taken effect" in tool.error("alcf_compute_submit_job", **AT, jobspec=JOB)) == unsure
    assert len(service.requests) == 1


def test_what_is_refused_here_is_not_sent(tool, service):
    assert "not an id" in tool.error("alcf_task_cancel", task_id="..")
    assert "owner, a group or both" in tool.error("alcf_filesystem_chown", **FILE)
    assert "must be a tar file" in tool.error("alcf_filesystem_extract", **AT, archive="/a.zip", dest="/b")
    tool.env["ALCF_IRI_ALLOW_UNSAFE"] = "0"
    assert "turned off" in tool.error("alcf_filesystem_rm", **FILE)
    tool.env["ALCF_API_TOKEN"] = "two\nlines"
    assert "lines" not in tool.error("alcf_task_list")
    assert service.requests == []


def test_the_token_reaches_no_result(tool, service):
    service.answers = [(401, {"detail": f"{TOKEN} has expired"}), [{"name": TOKEN}]]
    message = tool.error("alcf_account_list_projects")
    assert "[key] has expired" in message and "alcf_auth_start_reauth" in message
    assert tool("alcf_account_list_projects") == [{"name": "[key]"}]


def test_signing_in_again_gives_a_token_that_the_agent_cannot_read(tool, service):
    assert "No sign-in is under way" in tool.error("alcf_auth_complete_reauth", auth_code="code")
    link = dict(parse_qsl(urlsplit(tool("alcf_auth_start_reauth")["url"]).query))
    grant = {"resource_server": link["scope"].split("/")[-2], "access_token": "fresh-token", "expires_in": 172800}
    service.answers = [(401, {"error": "invalid_grant"}), {"resource_server": "other", "other_tokens": [grant]}, []]
    assert "A code works once" in tool.error("alcf_auth_complete_reauth", auth_code="typo")
    assert tool("alcf_auth_complete_reauth", auth_code=" code\n") == {"status": "ok", "valid_for_hours": 48}

    exchange = service.requests[-1]
    digest = hashlib.sha256(exchange.body["code_verifier"].encode()).digest()
    assert base64.urlsafe_b64encode(digest).decode() == link["code_challenge"] + "="
    assert (exchange.path, exchange.body["code"]) == ("/v2/oauth2/token", "code")
    assert TOKEN not in repr(exchange)
    [kept] = Path(tool.env["HOME"]).glob(".alcf-*")
    assert b"fresh-token" not in kept.read_bytes() + base64.urlsafe_b64decode(kept.read_bytes())

    for of_server, sent in [(TOKEN, "fresh-token"), ("renewed", "renewed")]:
        tool.env["ALCF_API_TOKEN"] = of_server
        tool("alcf_task_list")
        assert service.requests[-1].headers["authorization"] == f"Bearer {sent}"
