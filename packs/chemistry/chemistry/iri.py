"""ALCF's IRI facility API. Each name in `ROUTES` is a function of this module, and the tool `alcf_<name>`."""

import base64
import hashlib
import json
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePosixPath
from typing import Any, Literal
from urllib.parse import quote

from .globus import access_token
from .outputs import create_numbered_file
from .tool import Json, ToolError
from .web import Service, base_url

MAX_RESULT_CHARACTERS = 20_000
TASK_WAIT_SECONDS = 45
ADVICE = {
    401: "The token has probably expired: alcf_auth_start_reauth lets the user sign in again.",
    501: "ALCF does not offer this, or one of its options.",
}
COMPRESSIONS = {".tar": "none", ".gz": "gzip", ".tgz": "gzip", ".bz2": "bzip2", ".xz": "xz"}
PAGE = {"limit": 20, "offset": 0}


@dataclass(frozen=True)
class Route:
    """The arguments that `path` does not take are the JSON body of a write by POST or PUT, and else the query."""

    access: Literal["public", "read", "write"]
    method: str
    path: str
    defaults: Json = field(default_factory=dict)
    # The API's name for an argument, where it differs.
    names: dict[str, str] = field(default_factory=dict)


_ALLOCATIONS = "/account/projects/{project_id}/project_allocations"
_MOVE = {"src": "path", "dst": "target_path"}
ROUTES = {
    "facility_get": Route("public", "GET", "/facility"),
    "facility_list_sites": Route("public", "GET", "/facility/sites", PAGE),
    "facility_get_site": Route("public", "GET", "/facility/sites/{site_id}"),
    "status_list_resources": Route("public", "GET", "/status/resources", PAGE),
    "status_get_resource": Route("public", "GET", "/status/resources/{machine}", names={"name": "machine"}),
    "status_list_incidents": Route("public", "GET", "/status/incidents", PAGE),
    "status_get_incident": Route("public", "GET", "/status/incidents/{incident_id}"),
    "status_list_events": Route("public", "GET", "/status/events", PAGE),
    "status_get_event": Route("public", "GET", "/status/events/{event_id}"),
    "account_list_capabilities": Route("public", "GET", "/account/capabilities", PAGE),
    "account_get_capability": Route("public", "GET", "/account/capabilities/{capability_id}"),
    "account_list_projects": Route("read", "GET", "/account/projects"),
    "account_get_project": Route("read", "GET", "/account/projects/{project_id}"),
    "account_list_allocations": Route("read", "GET", _ALLOCATIONS),
    "account_get_allocation": Route("read", "GET", _ALLOCATIONS + "/{allocation_id}"),
    "account_list_user_allocations": Route("read", "GET", _ALLOCATIONS + "/{allocation_id}/user_allocations"),
    "compute_get_job_status": Route("read", "GET", "/compute/status/{machine}/{job_id}", {"historical": True}),
    "compute_list_jobs": Route("read", "POST", "/compute/status/{machine}", PAGE),
    "compute_submit_job": Route("write", "POST", "/compute/job/{machine}"),
    "compute_update_job": Route("write", "PUT", "/compute/job/{machine}/{job_id}"),
    "compute_cancel_job": Route("write", "DELETE", "/compute/cancel/{machine}/{job_id}"),
    "filesystem_ls": Route("read", "GET", "/filesystem/ls/{machine}", names={"show_hidden": "showHidden"}),
    "filesystem_stat": Route("read", "GET", "/filesystem/stat/{machine}"),
    # The API has no `cat`, and its `file` gives only a file's type.
    "filesystem_cat": Route("read", "GET", "/filesystem/view/{machine}", {"size": 1 << 20}),
    "filesystem_view": Route("read", "GET", "/filesystem/view/{machine}", {"size": 16_000}),
    "filesystem_head": Route("read", "GET", "/filesystem/head/{machine}", {"lines": 50}),
    "filesystem_tail": Route("read", "GET", "/filesystem/tail/{machine}", {"lines": 50}),
    "filesystem_checksum": Route("read", "GET", "/filesystem/checksum/{machine}"),
    "filesystem_download": Route("read", "GET", "/filesystem/download/{machine}"),
    "filesystem_mkdir": Route("write", "POST", "/filesystem/mkdir/{machine}"),
    "filesystem_rm": Route("write", "DELETE", "/filesystem/rm/{machine}"),
    "filesystem_chmod": Route("write", "PUT", "/filesystem/chmod/{machine}"),
    "filesystem_chown": Route("write", "PUT", "/filesystem/chown/{machine}"),
    "filesystem_mv": Route("write", "POST", "/filesystem/mv/{machine}", names=_MOVE),
    "filesystem_cp": Route("write", "POST", "/filesystem/cp/{machine}", names=_MOVE),
    "filesystem_symlink": Route("write", "POST", "/filesystem/symlink/{machine}", names={"target": "path"}),
    "filesystem_compress": Route("write", "POST", "/filesystem/compress/{machine}", names={"archive": "target_path"}),
    "filesystem_extract": Route(
        "write", "POST", "/filesystem/extract/{machine}", names={"archive": "path", "dest": "target_path"}
    ),
    "task_list": Route("read", "GET", "/task"),
    "task_get": Route("read", "GET", "/task/{task_id}"),
    "task_cancel": Route("write", "DELETE", "/task/{task_id}"),
}


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in ROUTES:
        raise AttributeError(name)
    return partial(_call, name)


def _call(action: str, /, **arguments: Any) -> Any:
    route = ROUTES[action]
    changes = route.access == "write"
    if changes and os.environ.get("ALCF_IRI_ALLOW_UNSAFE", "").lower() not in ("1", "true", "yes"):
        raise ToolError("Changes at ALCF are turned off: the server's ALCF_IRI_ALLOW_UNSAFE is not 1.")
    fields = _fields(action, route, arguments)
    service = _service(signed_in=route.access != "public")
    if "machine" in fields:
        fields["machine"] = _resource_id(fields["machine"])
    path = re.sub(r"{(\w+)}", lambda name: _segment(fields.pop(name[1])), route.path)
    if changes and route.method != "DELETE":
        answer = service.request(route.method, path, body=fields.get("jobspec", fields), changes=True)
    else:
        answer = service.request(route.method, path, query=fields, changes=changes)

    if action.startswith("filesystem_") and isinstance(answer, dict) and "task_id" in answer:
        download = fields["path"] if action == "filesystem_download" else None
        answer = _outcome(_awaited(service, str(answer["task_id"])), download)
    elif action == "task_get":
        answer = _outcome(answer)
    elif action == "task_list" and isinstance(answer, list):
        answer = [{key: value for key, value in task.items() if key != "result"} for task in answer]
    elif "limit" in fields and isinstance(answer, list):
        more = len(answer) >= fields["limit"]
        answer = {"next_offset": fields["offset"] + len(answer) if more else None, "items": answer}
    return _bounded({"ok": True} if answer is None else answer)


def _fields(action: str, route: Route, arguments: Json) -> Json:
    fields = route.defaults | {route.names.get(name, name): value for name, value in arguments.items()}
    if "paths" in fields:
        [fields["path"]] = fields.pop("paths")
    if "archive" in arguments:
        suffix = PurePosixPath(arguments["archive"]).suffix.lower()
        if suffix not in COMPRESSIONS:
            raise ToolError(f"The archive must be a tar file whose name ends in one of {' '.join(COMPRESSIONS)}.")
        fields["compression"] = COMPRESSIONS[suffix]
    if action == "filesystem_chown" and not fields.keys() & {"owner", "group"}:
        raise ToolError("Give an owner, a group or both.")
    return fields


def _service(signed_in: bool) -> Service:
    url = base_url("ALCF_IRI_URL", "https://api.alcf.anl.gov/api/v1")
    token = access_token() if signed_in else ""
    return Service("ALCF", url, {"Authorization": f"Bearer {token}"} if token else {}, token, ADVICE)


def _segment(value: str) -> str:
    # Escaping leaves dots alone, and the API unescapes a slash before it picks the route.
    if "/" in value or not value.strip("."):
        raise ToolError(f"{value!r} is not an id.")
    return quote(value, safe="")


def _resource_id(name: str) -> str:
    if re.fullmatch(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}", name):
        return name.lower()
    resources = _service(signed_in=False).request("GET", "/status/resources", query={"limit": 1000})
    try:
        ids = {resource["name"].lower(): str(resource["id"]) for resource in resources if resource.get("name")}
    except (AttributeError, KeyError, TypeError):
        raise ToolError("ALCF's answer is not a list of resources.") from None
    if found := ids.get(name.strip().lower()):
        return found
    raise ToolError(f"ALCF has no resource named {name!r}. It has {', '.join(sorted(ids)[:50])}.")


def _awaited(service: Service, task_id: str) -> Any:
    """Every storage operation is a task, and most end within seconds."""
    deadline, pause = time.monotonic() + TASK_WAIT_SECONDS, 0.5
    while True:
        try:
            task = service.request("GET", f"/task/{_segment(task_id)}")
        except ToolError as error:
            raise ToolError(f"ALCF accepted task {task_id}: do not repeat it, use alcf_task_get. {error}") from None
        if not isinstance(task, dict) or task.get("status") not in ("pending", "active") or time.monotonic() > deadline:
            return task
        time.sleep(pause)
        pause = min(2 * pause, 5)


def _outcome(task: Any, download: str | None = None) -> Json:
    """`download` is the remote path, where the result is a file. A task need not say what its command was."""
    if not (isinstance(task, dict) and task.keys() >= {"id", "status"}):
        raise ToolError("ALCF's answer is not a task. Look for it with alcf_task_list.")
    summary, result = {"task_id": task["id"], "status": task["status"]}, task.get("result")
    if task["status"] in ("failed", "canceled"):
        raise ToolError(f"ALCF's task {task['id']} ended as {task['status']}: {json.dumps(result)[:1000]}")
    if task["status"] != "completed":
        return summary | {"next_step": "It is under way. Do not repeat it: ask alcf_task_get."}
    command = task.get("command") or {}
    if command.get("command") == "download":
        download = command.get("args", {}).get("path", "")
    if download is None:
        return summary | {"result": result}
    try:
        data = base64.b64decode(task["result"]["output"], validate=True)
    except (KeyError, TypeError, ValueError):
        raise ToolError(f"The result of ALCF's task {task['id']} is not a file in Base64.") from None
    name = PurePosixPath(download).name.lstrip(".") or "download"
    return summary | {"file": _saved(name, data), "bytes": len(data)}


def _bounded(answer: Any) -> Any:
    text = json.dumps(answer, ensure_ascii=False, separators=(",", ":"))
    if len(text) <= MAX_RESULT_CHARACTERS:
        return text
    whole = _saved("result.json", json.dumps(answer, ensure_ascii=False, indent=1).encode(errors="replace"))
    return f"{text[:MAX_RESULT_CHARACTERS]}\n[Cut. All {len(text)} characters are in {whole}.]"


def _saved(name: str, data: bytes) -> str:
    """Reads do not ask for approval, so the place follows from the content, and no other file is replaced."""
    return create_numbered_file(f"alcf/{hashlib.sha256(data).hexdigest()[:12]}/{name}", data)
