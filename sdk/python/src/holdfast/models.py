"""The types of the HTTP API.

This file is generated from openapi/holdfast.json. Do not edit it: run `sdk/python/check --generate`.
"""

from __future__ import annotations

from typing import Any, Literal

from pydantic import AwareDatetime, ConfigDict
from typing_extensions import TypeAliasType

from holdfast._model import Model


class Agent(Model):
    name: str
    description: str | None = None
    model: str
    """`provider:name`."""
    sandbox: SandboxInfo
    review: ReviewMode
    """What a person is asked about."""
    subagents: list[str]
    """The names that `task` takes."""
    hooks: list[Hook] | None = None
    """Absent where it has none."""
    version: int | None = None
    """The current version. Null unless the agent was made over the API."""
    use: str | None = None
    """The template of an agent that was made over the API."""
    error: str | None = None
    """Why such an agent cannot start, after a change of its template. The other fields then describe the template."""
    etag: str | None = None
    """For `if_match`. An item of a list has none."""


AgentKeys = TypeAliasType("AgentKeys", dict[str, Any])
"""
Keys of `agent.yaml`. `use` names the agent's template, which it can only narrow, and may be left out where the operator
serves one agent. Each item of `skills` is `{name, files}`, and each file is text or `{base64}`.
"""


class AgentPage(Model):
    """One part of a list."""

    items: list[Agent]
    next: str | None = None
    """The `cursor` for the next part, or null at the end."""


class AgentVersion(Model):
    """One version of an agent that was made over the API."""

    version: int
    created_at: Timestamp
    created_by: str | None = None
    """Null on a server without keys."""
    definition: dict[str, Any]
    """The keys that were put, with a `digest` in place of the `files` of each skill. They can be put again as they are."""


class AgentVersionPage(Model):
    """One part of a list."""

    items: list[AgentVersion]
    next: str | None = None
    """The `cursor` for the next part, or null at the end."""


ApprovalScope = TypeAliasType("ApprovalScope", Literal["call", "tool"])
"""Which later calls an `approve_always` decision covers."""


class ApproveAlwaysDecision(Model):
    """Run the call as it is, and do not ask about calls like it for the rest of the thread."""

    scope: ApprovalScope
    """One of the interrupt's `scopes`."""
    type: Literal["approve_always"] = "approve_always"


class ApproveDecision(Model):
    """Run the call as it is."""

    type: Literal["approve"] = "approve"


class Binary(Model):
    base64: str


class Branched(Model):
    """A thread after a fork or a rewind."""

    id: ThreadId
    agent: str | None = None
    """The agent that an execution gets when it names none."""
    status: ThreadStatus
    metadata: dict[str, Any]
    created_at: Timestamp
    updated_at: Timestamp
    checkpoint_id: str
    """Where it now stands."""
    unchanged_mounts: list[str]
    """The host and store mounts, by agent path. Their files did not go back."""


CallId = TypeAliasType("CallId", str)
"""Names one call in the whole database, and stays the same after a crash. So it serves as an idempotency key."""


class CallOutcome(Model):
    """What happened to a call between the model's request and its result."""

    started: bool
    """Whether the call was started. One that was rejected, answered or cancelled beforehand was not."""
    args: dict[str, Any] | None = None
    """The arguments that took the place of the model's, by a person's edit or by conversion. Otherwise null."""
    decision: DecisionKind | None = None
    decided_by: str | None = None
    """The user who decided. Null on a server without keys."""
    approval_id: str | None = None
    """The standing approval that the call ran under. Absent where it needed none, or a person decided on this call."""
    expired: bool
    """Whether the call was rejected because nobody answered in time."""
    error: ToolError | None = None


class ChangeConflict(Model):
    """A file that kept approved changes from being written."""

    path: str
    """Its agent path."""
    cause: str
    """What is wrong with it, in words."""


class ChangeSummary(Model):
    """The size of the changes that a `changes` interrupt offers, and what it leaves out."""

    files: int
    """How many files are offered. `paths` may list fewer."""
    additions: int
    """The lines that are added, in all text files."""
    deletions: int
    """The lines that are removed, in all text files."""
    ignored_paths: list[str]
    """The first changed paths that stay in the thread because they are ignored. A folder's path ends in a slash."""
    protected_paths: list[str]
    """
    The first changed paths that stay in the thread because the host folder protects them, or has something there
    that was not copied.
    """


class ChangesNotWrittenEvent(Model):
    """Changes could not be written. The host's folders are as they were, and the changes stay in the thread."""

    message: str
    """Why not."""
    conflicts: list[ChangeConflict]
    """The first files that were in the way. Empty if the cause is not a file."""
    type: Literal["changes_not_written"] = "changes_not_written"
    execution_id: ExecutionId
    subagent_name: str | None = None
    """Null for the main agent."""
    parent_tool_call_id: str | None = None
    """The `task` call that began the subagent. Null for the main agent."""
    id: int | None = None
    """Its place in the thread, for `after`. Live text has none."""


class ChangesWrittenEvent(Model):
    """Approved changes have been written to the host's folders."""

    paths: list[str]
    """The agent paths of the first files, in order."""
    files: int
    """How many files there were."""
    type: Literal["changes_written"] = "changes_written"
    execution_id: ExecutionId
    subagent_name: str | None = None
    """Null for the main agent."""
    parent_tool_call_id: str | None = None
    """The `task` call that began the subagent. Null for the main agent."""
    id: int | None = None
    """Its place in the thread, for `after`. Live text has none."""


class Checkpoint(Model):
    """A point that a thread's messages and files can be read at, or taken back to."""

    id: str
    """Later ones sort later, as text."""
    parent_id: str | None = None
    """The one that it follows. For a rewind, that is its target."""
    execution_id: ExecutionId | None = None
    kind: CheckpointKind
    tool: str | None = None
    """For a `result`, the name of the tool."""
    tool_call_id: str | None = None
    """For a `result`, the id of the call."""
    changed_files: bool
    """Whether this step wrote to the thread's own files, which a revert takes back."""
    abandoned: bool
    """Whether a rewind has left it off the way to the present."""
    created_at: Timestamp


CheckpointKind = TypeAliasType(
    "CheckpointKind",
    Literal["empty", "input", "reply", "result", "pause", "decision", "end", "upload", "rewind", "revert"] | str,
)
"""What had just happened. Later versions may add kinds."""


class CheckpointPage(Model):
    """One part of a list."""

    items: list[Checkpoint]
    next: str | None = None
    """The `cursor` for the next part, or null at the end."""


class ClaimedToolCalls(Model):
    items: list[WorkerCall]
    """Empty if no call came in time."""


class ContextCompactedEvent(Model):
    """The model is sent this in place of the earlier messages, which stay in the thread."""

    summary: str
    """The summary."""
    type: Literal["context_compacted"] = "context_compacted"
    execution_id: ExecutionId
    subagent_name: str | None = None
    """Null for the main agent."""
    parent_tool_call_id: str | None = None
    """The `task` call that began the subagent. Null for the main agent."""
    id: int | None = None
    """Its place in the thread, for `after`. Live text has none."""


DecisionKind = TypeAliasType("DecisionKind", Literal["approve", "edit", "reject", "respond"] | str)
"""A decision without its content."""


class Delivery(Model):
    """One event on its way to one destination."""

    id: str
    """The `webhook-id` of each attempt."""
    destination: str
    event: WebhookEvent
    execution_id: ExecutionId
    status: DeliveryStatus
    attempts: int
    """Since it was made, or redelivered."""
    next_attempt_at: Timestamp | None = None
    last_error: str | None = None
    """Why the last attempt failed."""
    created_at: Timestamp
    updated_at: Timestamp


class DeliveryPage(Model):
    """One part of a list."""

    items: list[Delivery]
    next: str | None = None
    """The `cursor` for the next part, or null at the end."""


DeliveryStatus = TypeAliasType("DeliveryStatus", Literal["pending", "delivered", "failed"])


class Diff(Model):
    """One page of the paths that differ between two checkpoints."""

    items: list[FileDiff]
    next: str | None = None
    """The `cursor` for the next part, or null at the end."""
    ignored_paths: list[str]
    """With `ignored=false`, the first changed paths that this page leaves out. A folder's path ends in a slash."""
    unrecorded_mounts: list[str]
    """The mounts that can be written to but have no checkpoints, by agent path. No change in them is among the items."""


class Disabled(Model):
    count: int
    """How many were enabled."""


class EditDecision(Model):
    """Run it with these arguments in place of the model's."""

    args: dict[str, Any]
    """The new arguments, whole."""
    type: Literal["edit"] = "edit"


ErrorCode = TypeAliasType(
    "ErrorCode",
    Literal[
        "malformed_request",
        "invalid_request",
        "unsupported_media_type",
        "method_not_allowed",
        "request_timeout",
        "too_large",
        "quota_exceeded",
        "unauthorized",
        "forbidden",
        "not_found",
        "unknown_agent",
        "agent_exists",
        "thread_exists",
        "thread_busy",
        "queue_full",
        "rate_limited",
        "cost_limit",
        "idempotency_key_reused",
        "not_interrupted",
        "not_retryable",
        "call_ended",
        "conflict",
        "invalid_decisions",
        "incompatible_topology",
        "configuration_error",
        "precondition_failed",
        "unavailable",
        "internal",
    ]
    | str,
)


class Execution(Model):
    """The agent's work on one input, through any pauses, to its answer."""

    id: ExecutionId
    thread_id: ThreadId
    agent: str
    agent_version: int | None = None
    """The version that it runs with from start to end. Null unless the agent was made over the API."""
    status: ExecutionStatus
    output: str | None = None
    """The final text."""
    structured_output: Any | None = None
    """The final text as JSON, for an agent with a `response_format`."""
    interrupts: list[Interrupt]
    """What a resume must answer."""
    error: ExecutionError | None = None
    usage: Usage
    checkpoint_id: str | None = None
    """The thread's checkpoint at the last change of status."""
    metadata: dict[str, Any]
    created_at: Timestamp
    updated_at: Timestamp
    state: ThreadState | None = None
    user: str | None = None
    """Whose it is. Only in an admin's view of all users' executions, which has no content."""
    cancelled_by_admin: bool | None = None
    """Present, and true, if an admin cancelled it in place of its owner."""


class ExecutionCancelledEvent(Model):
    """It has ended by a cancel."""

    type: Literal["execution_cancelled"] = "execution_cancelled"
    execution_id: ExecutionId
    subagent_name: str | None = None
    """Null for the main agent."""
    parent_tool_call_id: str | None = None
    """The `task` call that began the subagent. Null for the main agent."""
    id: int | None = None
    """Its place in the thread, for `after`. Live text has none."""


class ExecutionCompletedEvent(Model):
    """It has ended with an answer."""

    output: str
    """The final text."""
    structured_output: Any | None = None
    """The same as JSON, for an agent with a `response_format`."""
    type: Literal["execution_completed"] = "execution_completed"
    execution_id: ExecutionId
    subagent_name: str | None = None
    """Null for the main agent."""
    parent_tool_call_id: str | None = None
    """The `task` call that began the subagent. Null for the main agent."""
    id: int | None = None
    """Its place in the thread, for `after`. Live text has none."""


class ExecutionError(Model):
    """Why an execution failed."""

    code: ExecutionErrorCode
    """The kind of failure."""
    message: str
    """The cause, for a person."""
    retryable: bool
    """Whether the same input may succeed later."""


ExecutionErrorCode = TypeAliasType(
    "ExecutionErrorCode",
    Literal[
        "model_error",
        "step_limit",
        "invalid_output",
        "configuration_error",
        "incompatible_topology",
        "workspace_error",
        "crash_loop",
        "internal_error",
        "token_limit",
        "time_limit",
        "cost_limit",
        "loop_detected",
        "check_failed",
        "storage_limit",
    ]
    | str,
)
"""The kinds of failure of an execution."""


class ExecutionFailedEvent(Model):
    """It has ended with no answer."""

    error: ExecutionError
    """Why it failed."""
    type: Literal["execution_failed"] = "execution_failed"
    execution_id: ExecutionId
    subagent_name: str | None = None
    """Null for the main agent."""
    parent_tool_call_id: str | None = None
    """The `task` call that began the subagent. Null for the main agent."""
    id: int | None = None
    """Its place in the thread, for `after`. Live text has none."""


ExecutionId = TypeAliasType("ExecutionId", str)


class ExecutionInterruptedEvent(Model):
    """It waits for a person."""

    interrupts: list[Interrupt]
    """Every call that waits."""
    type: Literal["execution_interrupted"] = "execution_interrupted"
    execution_id: ExecutionId
    subagent_name: str | None = None
    """Null for the main agent."""
    parent_tool_call_id: str | None = None
    """The `task` call that began the subagent. Null for the main agent."""
    id: int | None = None
    """Its place in the thread, for `after`. Live text has none."""


class ExecutionPage(Model):
    """One part of a list."""

    items: list[Execution]
    next: str | None = None
    """The `cursor` for the next part, or null at the end."""


class ExecutionResumedEvent(Model):
    """A pause has been answered."""

    decided_by: str | None = None
    """The user who answered. Null on a server without keys."""
    decisions: dict[str, DecisionKind]
    """What was decided, by the id of the call."""
    expired: bool | None = None
    """Whether these calls were rejected because nobody answered in time. Absent where they were not."""
    type: Literal["execution_resumed"] = "execution_resumed"
    execution_id: ExecutionId
    subagent_name: str | None = None
    """Null for the main agent."""
    parent_tool_call_id: str | None = None
    """The `task` call that began the subagent. Null for the main agent."""
    id: int | None = None
    """Its place in the thread, for `after`. Live text has none."""


class ExecutionStartedEvent(Model):
    """The agent has begun."""

    type: Literal["execution_started"] = "execution_started"
    execution_id: ExecutionId
    subagent_name: str | None = None
    """Null for the main agent."""
    parent_tool_call_id: str | None = None
    """The `task` call that began the subagent. Null for the main agent."""
    id: int | None = None
    """Its place in the thread, for `after`. Live text has none."""


ExecutionStatus = TypeAliasType(
    "ExecutionStatus", Literal["queued", "running", "interrupted", "completed", "failed", "cancelled"]
)


FileChange = TypeAliasType("FileChange", Literal["added", "removed", "modified"])


class FileContentBlock(Model):
    """A document."""

    media_type: str
    """Such as `image/png` or `application/pdf`."""
    data: str
    """In base64."""
    type: Literal["file"] = "file"


class FileDiff(Model):
    """How one path differs between two checkpoints."""

    path: str
    change: FileChange
    kind: FileKind
    """What it is, or was until it was removed."""
    patch: str | None = None
    """A unified diff. Null for what is not text, is over 1 MiB, or changed only in its mode."""


class FileInfo(Model):
    """A file or a folder of a thread."""

    path: str
    """As the agent sees it."""
    kind: FileKind
    """What it is."""
    size: int
    """In bytes."""


class FileInfoPage(Model):
    """One part of a list."""

    items: list[FileInfo]
    next: str | None = None
    """The `cursor` for the next part, or null at the end."""


class FileInputBlock(Model):
    """A PDF."""

    data: str
    media_type: str | None = None
    type: Literal["file"] = "file"


FileKind = TypeAliasType("FileKind", Literal["file", "folder", "link", "other"] | str)
"""What a path names."""


class ForkRequest(Model):
    checkpoint_id: str | None = None
    """Without one, the latest."""
    id: ThreadId | None = None
    metadata: dict[str, Any] | None = None
    """In place of the original's."""


class Health(Model):
    status: str
    """Always `ok`."""


class Hook(Model):
    """A hook, without its command or its address."""

    point: str
    """Such as `before_tool`."""
    kind: str
    """`command`, `url` or `worker`."""
    tools: list[str] | None = None
    """The tools whose calls it sees. Null where it names none."""


class ImageContentBlock(Model):
    """An image."""

    media_type: str
    """Such as `image/png` or `application/pdf`."""
    data: str
    """In base64."""
    type: Literal["image"] = "image"


class ImageInputBlock(Model):
    """A PNG, JPEG, GIF or WebP image."""

    data: str
    media_type: str | None = None
    type: Literal["image"] = "image"


class ImageUrl(Model):
    url: str


class ImageUrlInputBlock(Model):
    """An image as a `data:` URL."""

    image_url: ImageUrl
    type: Literal["image_url"] = "image_url"


class InboxInterrupt(Model):
    """An interrupt that the caller may decide, and where it comes from."""

    id: str
    """32 lowercase hex digits."""
    kind: InterruptKind
    """What is asked of the person."""
    tool_call_id: str
    """The id of the call. A sign-in that comes before any call has an id of its own here."""
    name: str
    """The name of the tool. For a sign-in that comes before any call, the name of the MCP server."""
    args: dict[str, Any]
    """As the model wrote them."""
    subagent_name: str | None = None
    """Null for the main agent."""
    allowed_decisions: list[DecisionKind]
    """What may be answered."""
    scopes: list[ApprovalScope] | None = None
    """The scopes with which `approve_always` may be answered. Absent where it may not."""
    preview: str | None = None
    """A unified diff, for a file change."""
    paths: list[str] | None = None
    """The files of a `changes` interrupt, in order. Other kinds have none."""
    changes: ChangeSummary | None = None
    hosts: list[str] | None = None
    """
    The hosts that an approved command may reach, as `sandbox.network` spells them, with any that it tried first. Absent
    unless an approval opens the network, under `review: effects`.
    """
    reason: str | None = None
    """Why a hook asks, or why a command was stopped. Absent otherwise."""
    reviewers: list[str] | None = None
    """The groups whose members decide, except for the user who asked. Absent where that user decides."""
    tenant: dict[str, Any] | None = None
    """The tenant of the user who asked. Reviewers of other tenants do not decide. Absent without reviewers or a tenant."""
    server: str | None = None
    """The MCP server that asks. Only an `authorization` and an `elicitation` have it."""
    message: str | None = None
    """What to tell the user of an `authorization` or an `elicitation`."""
    url: str | None = None
    """The page that the user is asked to open, for an `authorization` or an `elicitation` without a form."""
    form: dict[str, Any] | None = None
    """The JSON Schema of an `elicitation`'s form. To answer, `respond` with a JSON object as the message."""
    expires_at: Timestamp | None = None
    execution_id: ExecutionId
    """The execution to resume."""
    thread_id: ThreadId
    """A thread of `user`."""
    user: str | None = None
    """The user who asked. Null on a server without keys."""
    agent: str
    agent_message: str | None = None
    """What the agent wrote before the call, in the same reply. Null if it wrote nothing."""
    paused_at: Timestamp


class InboxInterruptPage(Model):
    """One part of a list."""

    items: list[InboxInterrupt]
    next: str | None = None
    """The `cursor` for the next part, or null at the end."""


class InputCall(Model):
    id: str
    name: str
    args: dict[str, Any]


class InputMessage(Model):
    """A message. Calls and their results are history from elsewhere: no call in an input is run."""

    role: InputRole
    content: str | list[InputBlock]
    """Text, or something with more structure."""
    id: str | None = None
    tool_calls: list[InputCall] | None = None
    """The calls that an assistant's message made."""
    tool_call_id: str | None = None
    """The call that a tool's message answers. It is one of the last assistant's message before it."""
    status: InputStatus | None = None


InputRole = TypeAliasType("InputRole", Literal["user", "assistant", "tool"])


InputStatus = TypeAliasType("InputStatus", Literal["ok", "error"])


class Interrupt(Model):
    """A call that waits for a decision."""

    id: str
    """32 lowercase hex digits."""
    kind: InterruptKind
    """What is asked of the person."""
    tool_call_id: str
    """The id of the call. A sign-in that comes before any call has an id of its own here."""
    name: str
    """The name of the tool. For a sign-in that comes before any call, the name of the MCP server."""
    args: dict[str, Any]
    """As the model wrote them."""
    subagent_name: str | None = None
    """Null for the main agent."""
    allowed_decisions: list[DecisionKind]
    """What may be answered."""
    scopes: list[ApprovalScope] | None = None
    """The scopes with which `approve_always` may be answered. Absent where it may not."""
    preview: str | None = None
    """A unified diff, for a file change."""
    paths: list[str] | None = None
    """The files of a `changes` interrupt, in order. Other kinds have none."""
    changes: ChangeSummary | None = None
    hosts: list[str] | None = None
    """
    The hosts that an approved command may reach, as `sandbox.network` spells them, with any that it tried first. Absent
    unless an approval opens the network, under `review: effects`.
    """
    reason: str | None = None
    """Why a hook asks, or why a command was stopped. Absent otherwise."""
    reviewers: list[str] | None = None
    """The groups whose members decide, except for the user who asked. Absent where that user decides."""
    tenant: dict[str, Any] | None = None
    """The tenant of the user who asked. Reviewers of other tenants do not decide. Absent without reviewers or a tenant."""
    server: str | None = None
    """The MCP server that asks. Only an `authorization` and an `elicitation` have it."""
    message: str | None = None
    """What to tell the user of an `authorization` or an `elicitation`."""
    url: str | None = None
    """The page that the user is asked to open, for an `authorization` or an `elicitation` without a form."""
    form: dict[str, Any] | None = None
    """The JSON Schema of an `elicitation`'s form. To answer, `respond` with a JSON object as the message."""
    expires_at: Timestamp | None = None


InterruptKind = TypeAliasType(
    "InterruptKind", Literal["approval", "question", "client_tool", "authorization", "elicitation", "changes"] | str
)
"""What is asked of a person."""


Isolation = TypeAliasType("Isolation", Literal["auto", "bubblewrap", "landlock", "none"])
"""How the shell is confined."""


class Limits(Model):
    """Limits for one execution, its subagents included. Each may be below the agent's, and not above it."""

    max_tokens: int | None = None
    """Input and output, over all its model calls."""
    max_seconds: float | None = None
    """From its start, less the time that it waits for a person."""
    max_cost: float | None = None
    """US dollars, over all its model calls. Every model of the agent must have a price."""


class Me(Model):
    user: str | None = None
    """Null on a server without keys."""
    roles: list[str]
    """`user`, and also `service` or `admin` for one who has that role."""
    storage: UserStorage
    groups: list[str] | None = None
    """Absent where the user is in none."""
    context: dict[str, Any] | None = None
    """The trusted context. Absent where the user has none."""


class Message(Model):
    """One message of a conversation."""

    id: str
    """Names it within its thread."""
    role: Role
    """Who said it."""
    content: Content
    """What was said."""
    reasoning: str | None = None
    """What the model showed of its reasoning."""
    tool_calls: list[MessageCall]
    """For an assistant message: the calls that it asks for."""
    tool_call_id: str | None = None
    """For a tool message: the call that it answers."""
    status: ResultStatus | None = None
    execution_id: str | None = None
    """In a thread's messages: the execution that added it. A result that a rewind added has none."""
    checkpoint_id: str | None = None
    """In a thread's messages: the first checkpoint that has it."""
    outcome: CallOutcome | None = None


class MessageCall(Model):
    """A call that a model asks for."""

    id: str
    """Unique in its conversation."""
    name: str
    """The name of the tool."""
    args: dict[str, Any]
    """The arguments."""


class MessageCompletedEvent(Model):
    """A model's reply has been stored."""

    message: Message
    """The message."""
    type: Literal["message_completed"] = "message_completed"
    execution_id: ExecutionId
    subagent_name: str | None = None
    """Null for the main agent."""
    parent_tool_call_id: str | None = None
    """The `task` call that began the subagent. Null for the main agent."""
    id: int | None = None
    """Its place in the thread, for `after`. Live text has none."""


class MessageDeltaEvent(Model):
    """A piece of a reply's text."""

    message_id: str
    """The id of the reply."""
    text: str
    """The piece."""
    offset: int
    """The UTF-8 bytes that came before it."""
    type: Literal["message_delta"] = "message_delta"
    execution_id: ExecutionId
    subagent_name: str | None = None
    """Null for the main agent."""
    parent_tool_call_id: str | None = None
    """The `task` call that began the subagent. Null for the main agent."""
    id: int | None = None
    """Its place in the thread, for `after`. Live text has none."""


class MessagePage(Model):
    """One part of a list."""

    items: list[Message]
    next: str | None = None
    """The `cursor` for the next part, or null at the end."""


ModelCallOutcome = TypeAliasType("ModelCallOutcome", Literal["ok", "error", "cancelled"])


class ModelCallReport(Model):
    """A request to a model, as clients see it."""

    model: str
    """`provider:name`."""
    usage: Usage
    cached_tokens: int
    """The part of the input that was read from the provider's cache."""
    duration_ms: int
    outcome: ModelCallOutcome
    error: str | None = None
    """The provider's words, where it failed."""
    ended_at: Timestamp


class ModelCallReportPage(Model):
    """One part of a list."""

    items: list[ModelCallReport]
    next: str | None = None
    """The `cursor` for the next part, or null at the end."""


class ModelRetryEvent(Model):
    """The model is asked again. Drop that agent's deltas since its last stored event."""

    reason: str
    """Why the last attempt failed."""
    delay_ms: int
    """The wait before the next attempt."""
    retry_at: Timestamp
    """When that wait is over."""
    type: Literal["model_retry"] = "model_retry"
    execution_id: ExecutionId
    subagent_name: str | None = None
    """Null for the main agent."""
    parent_tool_call_id: str | None = None
    """The `task` call that began the subagent. Null for the main agent."""
    id: int | None = None
    """Its place in the thread, for `after`. Live text has none."""


class NamespacePage(Model):
    """One part of a list."""

    items: list[list[str]]
    next: str | None = None
    """The `cursor` for the next part, or null at the end."""


class NamespaceQuery(Model):
    prefix: list[str] | None = None
    """Whole segments."""
    max_depth: int | None = None
    """Cuts each namespace to this many segments, those of the prefix included."""
    limit: int | None = None
    """Used where the URL has none."""
    cursor: str | None = None
    """Used where the URL has none."""


class NewSecret(Model):
    value: str
    """8 to 8,192 printable ASCII characters. White space around them is dropped."""


class NewStoreItem(Model):
    namespace: list[str]
    key: str
    value: dict[str, Any]
    ttl_seconds: float | None = None
    """How long it lives from this write. Without it, the item stays until it is deleted."""


class NewThread(Model):
    id: ThreadId | None = None
    agent: str | None = None
    metadata: dict[str, Any] | None = None


class OfferedFile(Model):
    """One file that a `changes` interrupt offers."""

    path: str
    """Its agent path."""
    change: FileChange
    kind: FileKind
    """What it is, or was until it was removed."""
    additions: int
    """The lines that are added. 0 for what is not text."""
    deletions: int
    """The lines that are removed. 0 for what is not text."""
    old_mode: str | None = None
    """In git's form: `100` and the permission bits, as in `100644`, or `120000` for a link. Null for an added file."""
    new_mode: str | None = None
    """As `old_mode`. Null for a removed file."""
    patch: str
    """Its part of the unified diff, with its header. If it is cut, its last line says so."""


class OfferedFilePage(Model):
    """One part of a list."""

    items: list[OfferedFile]
    next: str | None = None
    """The `cursor` for the next part, or null at the end."""


OnBusy = TypeAliasType("OnBusy", Literal["reject", "enqueue", "interrupt", "steer", "join"])
"""What to do where the thread has an active execution."""


class OverriddenSkill(Model):
    """A skill that has given way to one of a later source."""

    source: str
    """The label of its source."""
    path: str


class Problem(Model):
    status: int
    title: str
    """The status in words."""
    code: ErrorCode
    """Stable, for programs. Later versions may add codes."""
    detail: str
    """The cause, for people."""


ProcessStatus = TypeAliasType("ProcessStatus", Literal["running", "exited", "lost"])
"""Whether a background process still exists."""


class ReasoningDeltaEvent(Model):
    """A piece of a model's reasoning."""

    message_id: str
    """The id of the reply."""
    text: str
    """The piece."""
    offset: int
    """The UTF-8 bytes that came before it."""
    type: Literal["reasoning_delta"] = "reasoning_delta"
    execution_id: ExecutionId
    subagent_name: str | None = None
    """Null for the main agent."""
    parent_tool_call_id: str | None = None
    """The `task` call that began the subagent. Null for the main agent."""
    id: int | None = None
    """Its place in the thread, for `after`. Live text has none."""


class Redelivered(Model):
    count: int
    """How many deliveries are pending again."""


class RejectDecision(Model):
    """Do not run it. The model gets an error with the message."""

    message: str | None = None
    """For the model."""
    type: Literal["reject"] = "reject"


class RespondDecision(Model):
    """Do not run it. The model gets the message as the call's result."""

    message: str
    """For the model."""
    type: Literal["respond"] = "respond"


Decision = TypeAliasType(
    "Decision", ApproveDecision | ApproveAlwaysDecision | EditDecision | RejectDecision | RespondDecision
)
"""A person's answer to an interrupt."""


ResultStatus = TypeAliasType("ResultStatus", Literal["ok", "error"])
"""How a call ended."""


class ResumeRequest(Model):
    decisions: dict[str, Decision]
    """One for each pending interrupt that the caller may decide, by its id."""


class RevertOutcome(Model):
    """What a revert has taken back."""

    checkpoint_id: str
    """The new checkpoint. If nothing was left to take back, none is made, and this is the thread's latest."""
    paths: list[str]
    """The first paths that it changed, in order. A folder's path ends in a slash."""
    more_paths: int | None = None
    """How many more paths it changed. Absent where `paths` has them all."""
    skipped_paths: list[str] | None = None
    """The first of the step's ignored paths that stay as they are, because they have changed since. Absent if none do."""
    unchanged_mounts: list[str] | None = None
    """The host and store mounts that can be written to. Nothing in them was taken back. Absent if there are none."""


class RevertRequest(Model):
    checkpoint_id: str
    """The step to take back."""


ReviewMode = TypeAliasType("ReviewMode", Literal["calls", "effects"])
"""What a person is asked about."""


class RewindRequest(Model):
    checkpoint_id: str


Role = TypeAliasType("Role", Literal["user", "assistant", "tool"])
"""Who said a message."""


class SandboxInfo(Model):
    shell: bool
    isolation: Isolation | None = None
    notes: list[str]
    """What the operator should know of it, such as why a stronger tier was passed over."""


class Schedule(Model):
    """A standing order to start an execution at certain times."""

    agent_version: int | None = None
    """Null for the version that is current at each firing."""
    input: str | list[InputMessage]
    """Text, or something with more structure."""
    context: dict[str, Any] | None = None
    metadata: dict[str, Any]
    on_busy: OnBusy
    webhook: str | None = None
    id: str
    cron: str
    timezone: str
    enabled: bool
    ends_at: Timestamp | None = None
    agent: str
    thread_id: ThreadId | None = None
    next_firing_at: Timestamp | None = None
    last_firing_at: Timestamp | None = None
    last_execution_id: ExecutionId | None = None
    last_error: str | None = None
    """Why the last firing started nothing."""
    created_at: Timestamp
    updated_at: Timestamp


class ScheduleFields(Model):
    """
    A new schedule needs `cron` and `input`. In a change, a field that is left out stays, and null clears one that can
    be null.
    """

    cron: str | None = None
    """Minute, hour, day, month and weekday, with seconds first if there are six. Or `@daily` and the like."""
    timezone: str | None = None
    """An IANA name. The default is UTC."""
    enabled: bool | None = None
    """The default is true."""
    ends_at: AwareDatetime | None = None
    """Nothing falls due after it."""
    agent: str | None = None
    """It may be left out where the thread has one, or only one is served."""
    agent_version: int | None = None
    """
    For an agent that was made over the API. Without it, each firing gets the current version. Naming another `agent`
    clears it.
    """
    thread_id: ThreadId | None = None
    input: str | list[InputMessage] | None = None
    context: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None
    """That of each execution, which also gets `schedule_id`."""
    on_busy: OnBusy | None = None
    webhook: str | None = None
    """The name or the URL of a configured destination."""


class ScheduleOwner(Model):
    user: str
    """The empty name stands for the time when the server had no keys."""


class SchedulePage(Model):
    """One part of a list."""

    items: list[Schedule]
    next: str | None = None
    """The `cursor` for the next part, or null at the end."""


class Secret(Model):
    """One of the caller's secrets, without its value."""

    name: str
    created_at: Timestamp
    updated_at: Timestamp
    """When its value was last set."""


class SecretPage(Model):
    """One part of a list."""

    items: list[Secret]
    next: str | None = None
    """The `cursor` for the next part, or null at the end."""


class SignIn(Model):
    """A user's sign-in to one MCP server. All agents that name the server's URL use it."""

    id: str
    """32 lowercase hex digits."""
    server: str
    """The server's name in the agent that last asked for the sign-in."""
    origin: str
    """The scheme, host and port of the server."""
    scopes: list[str]
    """What the user has allowed."""
    signed_in_at: Timestamp | None = None


class SignInPage(Model):
    """One part of a list."""

    items: list[SignIn]
    next: str | None = None
    """The `cursor` for the next part, or null at the end."""


class Skill(Model):
    """A skill that an agent can use."""

    name: str
    description: str
    path: str
    """Its SKILL.md, as the agent sees it."""
    source: str
    """The label of its source."""
    license: str | None = None
    compatibility: str | None = None
    metadata: dict[str, str]
    allowed_tools: list[str]
    """The author's advice. It grants nothing."""
    disable_model_invocation: bool
    """Whether the model may use it only when a person asks for it by name."""
    overrides: list[OverriddenSkill]
    """The skills of this name in earlier sources, the latest first."""


class SkillList(Model):
    items: list[Skill]
    next: str | None = None
    warnings: list[SkillWarning]


class SkillWarning(Model):
    """Something to fix in a skill or a source."""

    path: str
    """The file or folder, as the agent sees it."""
    message: str


class StandingApproval(Model):
    """An `approve_always` decision that is in force."""

    id: str
    """The id of the interrupt that it answered."""
    tool: str
    """The name of the tool."""
    scope: ApprovalScope
    args: dict[str, Any] | None = None
    """The arguments that a call must have. Null for the scope `tool`."""
    subagent_name: str | None = None
    """The subagent whose calls it covers. Null for the main agent, whose `general-purpose` subagent is covered too."""
    guarded_path: str | None = None
    """The one secret file, or file under an `interrupt` rule, that it opens. Absent where it opens none."""


class StandingApprovalPage(Model):
    """One part of a list."""

    items: list[StandingApproval]
    next: str | None = None
    """The `cursor` for the next part, or null at the end."""


class StartRequest(Model):
    """`input` is the user's text, or messages that end with one of the user's or with a tool's result."""

    input: str | list[InputMessage]
    """Text, or something with more structure."""
    agent: str | None = None
    """It may be left out where the thread has one, or only one is served."""
    agent_version: int | None = None
    """For an agent that was made over the API. The default is its current version."""
    thread_id: ThreadId | None = None
    files: dict[str, Any] | None = None
    """By agent path. They are written when the execution starts."""
    context: dict[str, Any] | None = None
    """
    Values for the agent's prompt, headers, tools and store mounts. Without it, that of the thread's last request
    holds. On a server with keys, `user_id` is always the authenticated user.
    """
    metadata: dict[str, Any] | None = None
    on_busy: OnBusy | None = None
    limits: Limits | None = None
    webhook: str | None = None
    """The name or the URL of a destination that the operator configured, to be told when it pauses or ends."""


class StoreItem(Model):
    """A value in the store."""

    namespace: list[str]
    key: str
    value: dict[str, Any]
    created_at: Timestamp
    updated_at: Timestamp
    expires_at: Timestamp | None = None
    etag: str | None = None
    """For `if_match`. An item of a list has none."""


class StoreItemPage(Model):
    """One part of a list."""

    items: list[StoreItem]
    next: str | None = None
    """The `cursor` for the next part, or null at the end."""


class StoreSearch(Model):
    namespace_prefix: list[str] | None = None
    """Whole segments. With none, the whole store is searched, which only an admin may."""
    filter: dict[str, Any] | None = None
    """Top-level fields that a value must have, each equal as JSON."""
    limit: int | None = None
    """Used where the URL has none."""
    cursor: str | None = None
    """Used where the URL has none."""


class TextContentBlock(Model):
    """Text."""

    text: str
    """The text."""
    type: Literal["text"] = "text"


ContentBlock = TypeAliasType("ContentBlock", TextContentBlock | ImageContentBlock | FileContentBlock)
"""`data` is base64."""


Content = TypeAliasType("Content", str | list[ContentBlock])
"""Text, or blocks where there is more than text."""


class TextInputBlock(Model):
    text: str
    type: Literal["text"] = "text"


InputBlock = TypeAliasType("InputBlock", TextInputBlock | ImageInputBlock | ImageUrlInputBlock | FileInputBlock)
"""`data` is base64. What it holds is told from its bytes, whatever `media_type` says."""


class Thread(Model):
    """A conversation and its workspace."""

    id: ThreadId
    agent: str | None = None
    """The agent that an execution gets when it names none."""
    status: ThreadStatus
    metadata: dict[str, Any]
    created_at: Timestamp
    updated_at: Timestamp


ThreadId = TypeAliasType("ThreadId", str)
"""The caller's name for a thread: 1 to 128 of `A-Za-z0-9._:-`."""


class ThreadPage(Model):
    """One part of a list."""

    items: list[Thread]
    next: str | None = None
    """The `cursor` for the next part, or null at the end."""


class ThreadPatch(Model):
    metadata: dict[str, Any]
    """Each key replaces the thread's of that name, and null removes it. Other keys stay."""


class ThreadProcess(Model):
    """A command that the agent has started in the background."""

    id: int
    """The number by which the agent knows the process. A thread never uses a number twice."""
    command: str
    """The start of the command."""
    status: ProcessStatus
    exit_code: int | None = None
    """Null unless the status is `exited`. After a signal, it is 128 plus the signal's number."""


class ThreadProcessPage(Model):
    """One part of a list."""

    items: list[ThreadProcess]
    next: str | None = None
    """The `cursor` for the next part, or null at the end."""


class ThreadRecording(Model):
    """A thread as a test."""

    test: dict[str, Any]
    """What `holdfast test` reads, with every file's content in place."""
    removed: list[str]
    """What was removed as a secret. No item holds a value."""
    notes: list[str]
    """What the test lacks, in sentences for the user."""


class ThreadState(Model):
    """A thread as an execution left it, or as it stands."""

    messages: list[Message]
    """Oldest first."""
    todos: list[Todo]
    """The agent's plan."""
    files: list[FileInfo]
    """The thread's files."""
    files_truncated: bool
    """Whether the thread has more files than are listed. The files API lists them all."""
    outputs: dict[str, Any]
    """The last result of each subagent that has `capture_output`, by its name."""


ThreadStatus = TypeAliasType("ThreadStatus", Literal["idle", "busy", "interrupted"])


Timestamp = TypeAliasType("Timestamp", AwareDatetime)
"""An instant, to the millisecond."""


class Todo(Model):
    """One item of the agent's plan."""

    content: str
    """What is to be done."""
    status: TodoStatus
    """How far it is."""


TodoStatus = TypeAliasType("TodoStatus", Literal["pending", "in_progress", "completed"])
"""How far an item of the plan is."""


class TodosUpdatedEvent(Model):
    """The plan has changed."""

    todos: list[Todo]
    """The whole plan."""
    type: Literal["todos_updated"] = "todos_updated"
    execution_id: ExecutionId
    subagent_name: str | None = None
    """Null for the main agent."""
    parent_tool_call_id: str | None = None
    """The `task` call that began the subagent. Null for the main agent."""
    id: int | None = None
    """Its place in the thread, for `after`. Live text has none."""


class Tool(Model):
    name: str
    """What the model calls it by."""
    description: str
    """What it does, and when to use it."""
    parameters: dict[str, Any]
    """A JSON Schema for the arguments."""
    approval: bool
    """
    Whether every call waits for a decision. Under `review: effects`, a call of any other tool asks if it reaches for the
    network or writes to a store mount.
    """
    allowed_decisions: list[DecisionKind]
    attached: bool
    """False for one in the catalog, which is loaded on demand."""
    tags: list[str]
    available: bool
    lacking: list[str]
    """What it needs and does not have, each with its remedy."""


class ToolCallClaimRequest(Model):
    agent: str
    """The name of the main agent, also for the calls of its subagents."""
    tools: list[str]
    """The names of the tools and hooks that this worker can run."""
    limit: int | None = None
    """The most calls to claim. The default is 1."""


class ToolCallCompletedEvent(Model):
    """A call has its result."""

    tool_call_id: str
    """The id of the call."""
    name: str
    """The name of the tool."""
    status: ResultStatus
    """Whether it succeeded."""
    content: str
    """The text of the result."""
    error: ToolError | None = None
    type: Literal["tool_call_completed"] = "tool_call_completed"
    execution_id: ExecutionId
    subagent_name: str | None = None
    """Null for the main agent."""
    parent_tool_call_id: str | None = None
    """The `task` call that began the subagent. Null for the main agent."""
    id: int | None = None
    """Its place in the thread, for `after`. Live text has none."""


class ToolCallHeartbeat(Model):
    cancelled: bool
    """Whether the call has ended in any way, so that the worker should stop."""


class ToolCallReceipt(Model):
    """An empty object."""

    model_config = ConfigDict(
        extra="allow",
    )


class ToolCallReleaseRequest(Model):
    attempt: int | None = None
    """The `attempt` of the claim. It may be left out if it is 1."""


class ToolCallResultRequest(Model):
    """Has either `content` or `error`."""

    content: Any | None = None
    """
    Any JSON. For a tool, a string is text, a list of message content parts is those parts, and anything else is
    shown as JSON text. For a hook, it is the hook's answer.
    """
    error: str | None = None
    """Why the call failed."""


class ToolCallStartedEvent(Model):
    """A call has begun."""

    tool_call_id: str
    """The id of the call."""
    name: str
    """The name of the tool."""
    args: dict[str, Any]
    """Those that it runs with."""
    approval_id: str | None = None
    """The standing approval that it runs under. Absent where it needs none, or a person decided on this call."""
    type: Literal["tool_call_started"] = "tool_call_started"
    execution_id: ExecutionId
    subagent_name: str | None = None
    """Null for the main agent."""
    parent_tool_call_id: str | None = None
    """The `task` call that began the subagent. Null for the main agent."""
    id: int | None = None
    """Its place in the thread, for `after`. Live text has none."""


class ToolError(Model):
    """How a call failed."""

    code: ToolErrorCode
    """The kind of failure."""
    retryable: bool
    """Whether the same call may succeed later."""


ToolErrorCode = TypeAliasType(
    "ToolErrorCode",
    Literal[
        "unknown_tool",
        "invalid_arguments",
        "not_found",
        "policy_denied",
        "limit_exceeded",
        "timeout",
        "io_error",
        "configuration_error",
        "conflict",
        "tool_failed",
        "unavailable",
        "subagent_failed",
        "rejected",
        "cancelled",
        "outcome_unknown",
        "process_lost",
    ]
    | str,
)
"""The kinds of failure of a call."""


class ToolOutputDeltaEvent(Model):
    """A piece of a command's output."""

    tool_call_id: str
    """The id of the call."""
    text: str
    """The piece."""
    offset: int
    """The UTF-8 bytes that came before it."""
    type: Literal["tool_output_delta"] = "tool_output_delta"
    execution_id: ExecutionId
    subagent_name: str | None = None
    """Null for the main agent."""
    parent_tool_call_id: str | None = None
    """The `task` call that began the subagent. Null for the main agent."""
    id: int | None = None
    """Its place in the thread, for `after`. Live text has none."""


class ToolPage(Model):
    """One part of a list."""

    items: list[Tool]
    next: str | None = None
    """The `cursor` for the next part, or null at the end."""


class UnpackedArchive(Model):
    """What an archive has brought."""

    checkpoint_id: str
    """The checkpoint just after it."""
    files: int
    """How many files and links it wrote."""
    bytes: int
    """The size of those files."""


class Usage(Model):
    """Tokens, as the provider counted them, and what they cost."""

    input_tokens: int
    """All of the prompt, whether or not it came from the provider's cache."""
    output_tokens: int
    """All of the reply, its reasoning included."""
    cached_tokens: int
    """The part of the input that was read from the provider's cache."""
    cache_write_tokens: int
    """The part of the input that was written to the provider's cache."""
    reasoning_tokens: int
    """The part of the output that was reasoning, where the provider counts it apart."""
    cost_usd: float | None
    """US dollars. It is null before the first model call, and unless the cost of every call is known."""
    partial_cost_usd: float | None = None
    """If only some calls' cost is known, the sum of those."""


class UsageGroup(Model):
    """The usage of one user, agent, model, day or value of metadata."""

    key: str | None
    """It is null for the nameless user, and for the executions whose metadata lacks the key."""
    executions: int
    """Those that were requested in the period. For a model, those that first called it in the period."""
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int
    cost_usd: float | None
    """US dollars. It is null unless the cost of every call is known."""
    partial_cost_usd: float | None = None
    """If only some calls' cost is known, the sum of those."""
    unknown_cost_calls: int
    """How many model calls have an unknown cost."""


class UsageGroupPage(Model):
    """One part of a list."""

    items: list[UsageGroup]
    next: str | None = None
    """The `cursor` for the next part, or null at the end."""


class UserStorage(Model):
    """What a user's threads, with all their history, and store items amount to."""

    used_bytes: int
    quota_bytes: int | None = None
    """The server's `user_quota_bytes`, or null if there is no limit."""


class WarningEvent(Model):
    """Something is amiss, and the execution goes on."""

    message: str
    """The message."""
    type: Literal["warning"] = "warning"
    execution_id: ExecutionId
    subagent_name: str | None = None
    """Null for the main agent."""
    parent_tool_call_id: str | None = None
    """The `task` call that began the subagent. Null for the main agent."""
    id: int | None = None
    """Its place in the thread, for `after`. Live text has none."""


Event = TypeAliasType(
    "Event",
    ExecutionStartedEvent
    | ExecutionResumedEvent
    | ExecutionCancelledEvent
    | ExecutionInterruptedEvent
    | ExecutionCompletedEvent
    | ExecutionFailedEvent
    | MessageCompletedEvent
    | ToolCallStartedEvent
    | ToolCallCompletedEvent
    | TodosUpdatedEvent
    | ModelRetryEvent
    | ContextCompactedEvent
    | ChangesWrittenEvent
    | ChangesNotWrittenEvent
    | WarningEvent
    | MessageDeltaEvent
    | ReasoningDeltaEvent
    | ToolOutputDeltaEvent,
)
"""The `data:` of one server-sent event. Its `event:` is the `type`."""


class Webhook(Model):
    """A destination. Its URL is not shown, since it may hold a secret."""

    name: str
    events: list[WebhookEvent]
    agents: list[str] | None = None
    """Null for all."""
    on_request: bool
    """Whether it hears only of executions that name it."""
    disabled: bool
    """It has answered 410, and is sent nothing until a redelivery."""
    held_until: Timestamp | None = None
    pending: int
    """Deliveries that are yet to succeed."""
    failed: int
    """Deliveries that were given up."""


WebhookEvent = TypeAliasType(
    "WebhookEvent",
    Literal["execution.interrupted", "execution.completed", "execution.failed", "execution.cancelled"] | str,
)


class WebhookPage(Model):
    """One part of a list."""

    items: list[Webhook]
    next: str | None = None
    """The `cursor` for the next part, or null at the end."""


class WorkerCall(Model):
    """A call that a worker has claimed."""

    id: CallId
    kind: WorkerCallKind
    name: str
    """The name of the tool or the hook."""
    args: dict[str, Any]
    """A tool's arguments, which fit its schema, or a hook's event."""
    user: str | None
    """The user whose thread this is. Null on a server without keys."""
    thread_id: str
    execution_id: ExecutionId
    context: dict[str, Any]
    """The execution's `context`."""
    lease_seconds: float
    """The claim ends unless a heartbeat or the result comes within this time."""
    attempt: int
    """How often the call has been claimed, counting this claim."""
    subagent_name: str | None
    """Null for the main agent."""


WorkerCallKind = TypeAliasType("WorkerCallKind", Literal["tool", "hook"] | str)
"""Whether a worker is to run a tool or a hook."""


Agent.model_rebuild()
AgentPage.model_rebuild()
AgentVersion.model_rebuild()
AgentVersionPage.model_rebuild()
Branched.model_rebuild()
CallOutcome.model_rebuild()
ChangesNotWrittenEvent.model_rebuild()
ChangesWrittenEvent.model_rebuild()
Checkpoint.model_rebuild()
CheckpointPage.model_rebuild()
ClaimedToolCalls.model_rebuild()
ContextCompactedEvent.model_rebuild()
Delivery.model_rebuild()
DeliveryPage.model_rebuild()
Diff.model_rebuild()
Execution.model_rebuild()
ExecutionCancelledEvent.model_rebuild()
ExecutionCompletedEvent.model_rebuild()
ExecutionError.model_rebuild()
ExecutionFailedEvent.model_rebuild()
ExecutionInterruptedEvent.model_rebuild()
ExecutionPage.model_rebuild()
FileDiff.model_rebuild()
FileInfo.model_rebuild()
FileInfoPage.model_rebuild()
ForkRequest.model_rebuild()
InboxInterrupt.model_rebuild()
InboxInterruptPage.model_rebuild()
InputMessage.model_rebuild()
Interrupt.model_rebuild()
Me.model_rebuild()
Message.model_rebuild()
MessageCompletedEvent.model_rebuild()
MessagePage.model_rebuild()
ModelCallReport.model_rebuild()
ModelCallReportPage.model_rebuild()
ModelRetryEvent.model_rebuild()
NewThread.model_rebuild()
Schedule.model_rebuild()
ScheduleFields.model_rebuild()
SchedulePage.model_rebuild()
Secret.model_rebuild()
SecretPage.model_rebuild()
SignIn.model_rebuild()
SignInPage.model_rebuild()
SkillList.model_rebuild()
StartRequest.model_rebuild()
StoreItem.model_rebuild()
StoreItemPage.model_rebuild()
Thread.model_rebuild()
ThreadPage.model_rebuild()
ThreadState.model_rebuild()
Todo.model_rebuild()
ToolCallCompletedEvent.model_rebuild()
ToolError.model_rebuild()
Webhook.model_rebuild()
WorkerCall.model_rebuild()
