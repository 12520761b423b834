# Only `name` and `model` are needed. The folders `data` and `skills` must exist beside this file.
name: analyst
description: Answers questions about the team's data.
model: anthropic:claude-sonnet-5-6
system_prompt: |
  You analyse the files in /data and write reports in /workspace.
  Keep what you learn of the user's preferences in /memories/AGENTS.md.

# File changes go ahead. Deleting and commands wait for a person.
interrupt_on:
  write_file: false
  edit_file: false
  execute: {allowed_decisions: [approve, reject]}

sandbox:
  timeout: 300

# On a server without keys, every request must carry "context": {"user_id": "..."}.
context_schema:
  user_id: {type: string, required: true}

mounts:
  /data: {dir: ./data}
  /memories: {store: [users, "{context.user_id}", memories]}

memory: [/memories/AGENTS.md]

permissions:
  - {operations: [read, write], paths: ["/data/private/**"], mode: deny}

skills:
  - {dir: ./skills, label: Team}

limits:
  max_steps: 200
