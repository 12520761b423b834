name: mock_agent
description: Says which tool calls it would make for a request, and runs none. For testing models and prompts.
options: [system_prompt, tools]
settings:
  features: {deep_agent: false, run_tools: false}
  tools:
    - file_to_atomsdata
    - smiles_to_atomsdata
    - save_atomsdata_to_file
    - molecule_name_to_smiles
    - run_ase
    - calculator
  system_prompt: |
    You are a computational chemist with tools. Reply with the tool calls that the request needs first, using the
    molecule, the calculator and the conditions that it names. Never make up coordinates or results.
