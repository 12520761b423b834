# The agent that the pods serve. A change here rolls them. See docs/agents.md.
use: deep_agent
# Without a model here, HOLDFAST_MODEL or a provider's key selects one.
# model: anthropic:claude-sonnet-5-6
