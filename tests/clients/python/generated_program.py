"""A program on the client that openapi-python-client generates. It starts an execution, and decides on its calls."""

import sys

from holdfast_client import Client, models
from holdfast_client.api.executions import resume_execution, start_execution, watch_execution
from holdfast_client.api.threads import list_messages

client = Client(base_url=sys.argv[1], httpx_args={"trust_env": False})
request = models.StartRequest(
    input_=[models.InputMessage(role=models.InputRole.USER, content=[models.TextInputBlock(text="Write.")])],
    metadata=models.StartRequestMetadataType0.from_dict({"ticket": 7}),
)
paused = start_execution.sync(client=client, body=request, wait=60)
assert isinstance(paused, models.Execution), paused

first, second = paused.interrupts
decisions = models.ResumeRequestDecisions()
decisions[first.id] = models.ApproveDecision()
decisions[second.id] = models.EditDecision(
    args=models.EditDecisionArgs.from_dict(second.args.to_dict() | {"content": "new"})
)
done = resume_execution.sync(paused.id, client=client, body=models.ResumeRequest(decisions), wait=60)
assert isinstance(done, models.Execution), done

messages = list_messages.sync(done.thread_id, client=client)
assert isinstance(messages, models.MessagePage), messages
events = watch_execution.sync(done.id, client=client)
assert isinstance(events, str), events
print(done.status, done.metadata["ticket"], messages.items[-1].content, events.count("event: tool_call_completed"))
