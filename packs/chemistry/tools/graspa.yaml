- name: run_graspa
  description: >-
    Calculate the adsorption of water in a porous crystal (MOF, zeolite) by grand canonical Monte Carlo with gRASPA.
    Gives the uptake in mol/kg at one temperature and pressure: one GCMC point of an isotherm.
  tags: [graspa, simulation]
  parameters:
    type: object
    properties:
      graspa_input:
        type: object
        properties:
          input_structure_file:
            type: string
            minLength: 1
            description: CIF of the framework, with partial charges in _atom_site_charge.
          adsorbate: {type: string, enum: [H2O], default: H2O, description: The molecule that is adsorbed.}
          temperature: {type: number, minimum: 1, maximum: 5000, default: 298.15, description: In K.}
          pressure:
            type: number
            exclusiveMinimum: 0
            maximum: 1000000000
            default: 101325
            description: In Pa. Water condenses above about 3200 Pa at 298 K.
          n_cycles:
            type: integer
            minimum: 10
            maximum: 100000000
            default: 10000
            description: Cycles to equilibrate, and as many again to average.
          output_result_file:
            type: string
            pattern: "^[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}$"
            default: raspa.log
            description: Name of the log in the run's folder.
        required: [input_structure_file]
        additionalProperties: false
    required: [graspa_input]
    additionalProperties: false
  command: [python3, -I, run.py, "graspa:run_graspa"]
  requires:
    python: [ase]
    env: [GRASPA_EXE]
    paths: [GRASPA_EXE]
    remedy: Build gRASPA, and start the server with GRASPA_EXE set to the program's absolute path.
  network: false
  approval: true
  timeout: 3600
