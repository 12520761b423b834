- name: python_repl
  description: >-
    Run Python in the workspace, with NumPy, ASE and RDKit at hand and no network. Shows what the code prints and the
    value of its last expression. Variables, imports, seeds, the working directory and the environment last between
    calls. The result names what does not, such as open files and generators. A call may run for 300 s.
  tags: [generic, python]
  parameters:
    type: object
    properties:
      code: {type: string, minLength: 1, maxLength: 200000, description: Python source.}
    required: [code]
    additionalProperties: false
  command: [python3, -I, run.py, "repl:python_repl"]
  requires: {python: [cloudpickle]}
  network: false
  approval: execute
  # The code has a limit of its own. This one leaves time to wait for the calls of parallel subagents.
  timeout: 3000
