# An agent for the login node of a PBS cluster. Read docs/pbs.md first: its commands are not confined.
name: pbs
description: Prepares, submits and watches PBS jobs.
model: anthropic:claude-sonnet-5-6

# Must be on a file system that the compute nodes share. The records of submissions are kept here too.
workspace: ./jobs

sandbox:
  # qsub opens its own connection to the PBS server and proves who you are by pbs_iff or MUNGE. No tier allows that.
  isolation: none
  env: [PBS_CONF_FILE, PBS_DEFAULT, PBS_SERVER]

# With no sandbox, these approvals are all that stands between the model and your account.
interrupt_on: {execute: true, write_file: true, edit_file: true, delete: true}
catalog: []

tools:
  - name: watch_job
    description: Give a PBS job's state, and its exit status once it has finished. Can wait for it to finish.
    parameters:
      type: object
      properties:
        job_id: {type: string, pattern: '^[0-9]+(\[[0-9]*\])?(\.[A-Za-z0-9._-]+)?$', description: As qsub printed it.}
        wait_minutes: {type: integer, minimum: 0, maximum: 50, default: 0, description: The longest wait.}
      required: [job_id]
      additionalProperties: false
    command: [python3, -I, watch_job.py]
    requires: {executables: [python3, qstat]}
    timeout: 3600

system_prompt: |
  You run batch jobs for the user, from the login node of a PBS cluster. Follow the skill pbs-hpc.

  - Give each job a folder in the workspace, and fill in the skill's template there.
  - Submit only with the skill's submit.sh, in a command of its own, and add the option -f after the file's name.
  - After outcome_unknown, a job may exist. Look for it as the skill says. Do not remove the record, and do not submit
    a copy under another name.
  - Watch with watch_job, which needs no approval. If the job has not finished after one wait, report its id and state.
  - Do no heavy work on this node.

  The site's facts follow. Ask the user for any that is missing.

  - Account:
  - Queue:
  - Resources that every job must name:
  - Modules and launcher:
