# A Holdfast agent. Only `name` and `model` are needed. To switch a setting on, remove the `#` before its lines.
# Relative paths start at this file's folder.

name: assistant
description: A general assistant that works with files and a shell.

# provider:name. The providers are anthropic, openai, openai-responses, gemini, openrouter, deepseek, mistral, xai, groq,
# azure, bedrock, vertex, ollama, argo and scripted.
# The key comes from the provider's usual variable, such as ANTHROPIC_API_KEY, which a .env beside this file can set.
model: {model}

# Or, in place of the line above, the long form. This one suits a local server, which needs no key.
#model:
#  provider: openai
#  name: qwen3
#  base_url: http://127.0.0.1:8081/v1
#  context_window: 32768
#  max_tokens: 4096
#  reasoning: low    # off, low, medium or high
#  extra_body: {temperature: 0}

# The folder that the agent works on. Without one, each thread begins with an empty workspace of its own.
# The agent cannot change this file, and it does not get a copy of .env.
#workspace: .

# The agent edits and runs commands on a private copy of that folder, without asking. You are asked once, with the real
# diff, before anything is written to the folder, and before a command reaches the network.
# With `calls`, it works in the folder itself, and each write and each command asks first.
review: effects

# Folders that hold one skill or many. Of two skills with one name, that of the later folder is used.
skills:
  - skills

# Takes the place of the built-in prompt.
#system_prompt: |
#  You review pull requests. Be brief, and quote the lines that you mean.

# Make single tools ask before each call too:
#interrupt_on:
#  delete: true
#  execute: {allowed_decisions: [approve, reject]}

# Or let nothing wait, so that changes are written as each turn ends.
#auto_approve: true

# How commands run. They reach only the hosts in `network`, and get only the variables of yours in `env`.
#sandbox:
#  isolation: auto    # auto, bubblewrap, landlock or none
#  shell: true        # false leaves out the execute tool
#  timeout: 120       # seconds, for a command that names none
#  env: [TZ]
#  network: false     # or public, or hosts: [pypi.org, files.pythonhosted.org]
#  memory_mb: 4096

# Commands of your own, as tools. Each runs in the sandbox, with its arguments as JSON on stdin.
# Under `catalog` in place of `tools`, they are loaded only when the model asks for them.
#tools:
#  - name: today
#    description: Tell the date.
#    command: [date]

# MCP servers. A `command` runs on the host, outside the sandbox.
#mcp_servers:
#  time: {command: [mcp-server-time]}

# Agents that this one can hand a task to, besides `general-purpose`.
#subagents:
#  - name: checker
#    description: Checks a draft against its sources.
#    system_prompt: You check facts. Quote the source for each.

# The most model calls that one execution may make.
#limits:
#  max_steps: 1000
