# Stands in for a model, to check the chemistry tools. See docs/chemistry.md.
- replies:
    - calls: [{name: smiles_to_coordinate_file, args: {smiles: O, output_file: water.xyz}}]
    - calls:
        - name: run_ase
          args:
            params:
              input_structure_file: water.xyz
              output_results_file: output.json
              driver: opt
              calculator: {calculator_type: emt}
    - text: The calls are done. Their result is in output.json.
