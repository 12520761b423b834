"""What a server with users stores: a secret, a team's memory, usage, a schedule, and a call for a reviewer."""

from support import Server, call

ENV = {
    "HOLDFAST_API_KEYS": "app:key-of-app-0123456789:service",
    "HOLDFAST_TRUSTED_CONTEXT": "tenant",
    "HOLDFAST_SECRET_KEY": "ab" * 32,
}
AS_ANN = {
    "Authorization": "Bearer key-of-app-0123456789",
    "X-Holdfast-User": "ann",
    "X-Holdfast-Groups": "acme",
    "X-Holdfast-Context": '{"tenant": "acme"}',
}
AGENT = {
    "access": {"groups": ["acme"]},
    "mounts": {"/team": {"store": ["teams", "{context.tenant}"]}},
    "sandbox": {"network": ["payments.test"], "secrets": {"PAYMENTS_TOKEN": {"hosts": ["payments.test"]}}},
    "interrupt_on": {"write_file": False, "execute": {"reviewers": ["finance"]}},
}
SCRIPT = [
    {
        "replies": [
            {"calls": [call("write_file", file_path="/team/policy", content="Thirty days.")]},
            {
                "text": "I will check.",
                "calls": [call("execute", command='test -n "$PAYMENTS_TOKEN" && cat /team/policy')],
            },
            {"text": "Refunded."},
        ]
    }
]


def record(folder, env):
    """Returns what the API answers to Ann, by path."""
    server = Server(folder, SCRIPT, agent=AGENT, env=ENV | env).start()

    def api(*request):
        return server.api(*request, headers=AS_ANN)

    try:
        api("PUT", "secrets/PAYMENTS_TOKEN", {"value": "pay-0123456789"})
        api("POST", "schedules", {"cron": "0 9 * * *", "input": "Go", "enabled": False})
        paused = api("POST", "executions?wait=60", {"input": "Refund", "metadata": {"order": "7"}})
        assert paused["status"] == "interrupted", paused
        paths = ["executions", "secrets", "schedules", "usage?group_by=metadata.order", "usage?group_by=day"]
        return {path: api("GET", path) for path in paths}
    finally:
        server.kill()
