"""Groups, reviewers, usage and secrets, on a shared server."""

import pytest
from harness import ADMIN_KEY, SERVICE_KEY, TIMEOUT
from stand_in import call

from holdfast import Client, InvalidRequestError, NotFoundError, User


@pytest.fixture
def service(server):
    with Client(server.url, SERVICE_KEY) as client:
        yield client


def test_a_service_states_groups_and_trusted_context(service):
    me = service.as_user(User("zoë", groups=["a,b", "büro"], context={"team": "Ærø 🙂"})).get_me()
    assert (me.user, me.groups, me.context) == ("zoë", ["a,b", "büro"], {"team": "Ærø 🙂"})
    assert service.as_user(User("zoë", groups=[])).get_me().groups is None
    with pytest.raises(InvalidRequestError, match="list of names"):
        service.as_user(User("zoë", groups="acme"))


def test_an_agent_runs_only_for_its_groups(make_agent):
    agent = make_agent(access={"groups": ["acme"]})
    result = agent.run_sync("go", user=User("ann", groups=["acme"]))
    assert (result.status, result.user) == ("completed", "ann")
    with pytest.raises(NotFoundError):
        agent.run_sync("go", user="ann")


@pytest.mark.parametrize("streams", [False, True])
def test_on_interrupt_leaves_reviewed_calls_to_their_reviewers(make_agent, model, service, unique, streams):
    def refund() -> str:
        "Refunds."
        return "refunded"

    def notify() -> str:
        "Notifies."
        return "notified"

    asked = []

    def approve(interrupt):
        asked.append(interrupt.name)
        return True

    model.on("go", [call("refund"), call("notify")])
    agent = make_agent(tools=[refund, notify], interrupt_on={"refund": {"reviewers": [unique]}, "notify": True})
    if streams:
        pause = list(agent.stream_sync("go", user="ann", on_interrupt=approve))[-1]
    else:
        pause = agent.run_sync("go", user="ann", on_interrupt=approve)
        assert pause.status == "interrupted"
    assert (asked, [each.name for each in pause.interrupts]) == (["notify"], ["refund"])

    reviewer = service.as_user(User("fay", groups=[unique]))
    (waiting,) = reviewer.list_interrupts().items
    reviewer.resume_execution(waiting.execution_id, {waiting.id: True})
    assert agent.wait_sync(waiting.execution_id, user="ann").output == "refunded|notified"


def test_usage_and_an_admins_list(server, service, unique):
    user = service.as_user(unique)
    execution = user.start_execution("go", agent="base", metadata={"customer": "acme"}, wait=TIMEOUT)
    (group,) = user.list_usage(group_by="metadata.customer", from_="2020-01-01").items
    assert (group.key, group.executions) == ("acme", 1)
    assert user.list_usage(to="2020-01-01").items == []
    with Client(server.url, ADMIN_KEY) as admin:
        (seen,) = admin.list_executions(all=True, user=unique).items
    assert (seen.id, seen.user, seen.output) == (execution.id, unique, None)


def test_secrets_and_sign_ins(service, unique):
    user = service.as_user(unique)
    user.put_secret("CRM_TOKEN", "crm-0123456789")
    assert [secret.name for secret in user.list_secrets().items] == ["CRM_TOKEN"]
    user.delete_secret("CRM_TOKEN")
    assert user.list_secrets().items == user.list_sign_ins().items == []
    with pytest.raises(NotFoundError):
        user.delete_sign_in("0" * 32)
