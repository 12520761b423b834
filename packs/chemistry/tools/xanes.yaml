- name: run_xanes
  description: Calculate the K-edge X-ray absorption spectrum (XANES, XAS) of a crystal or molecule with FDMNES.
  tags: [xanes, simulation]
  parameters:
    type: object
    properties:
      params:
        type: object
        properties:
          input_structure_file: {type: string, minLength: 1, description: "CIF, POSCAR, XYZ or another structure file."}
          output_dir: {type: string, minLength: 1, description: "A folder that holds no other run. By default a new one beside the structure."}
          z_absorber:
            type: integer
            minimum: 1
            maximum: 103
            description: Atomic number of the absorbing element. By default the heaviest.
          radius: {type: number, minimum: 1, maximum: 15, default: 6, description: Radius of the cluster in Å.}
          magnetism: {type: boolean, default: false, description: Make the calculation spin-polarised.}
        required: [input_structure_file]
        additionalProperties: false
    required: [params]
    additionalProperties: false
  command: [python3, -I, run.py, "xanes:run_xanes"]
  requires:
    python: [ase]
    env: [FDMNES_EXE]
    paths: [FDMNES_EXE]
    remedy: Install FDMNES, and start the server with FDMNES_EXE set to the program's absolute path.
  network: false
  approval: true
  timeout: 3600

- name: fetch_xanes_data
  description: Download relaxed crystal structures from the Materials Project as CIF files, for XANES or other work.
  tags: [xanes, data]
  parameters:
    type: object
    properties:
      params:
        type: object
        properties:
          chemsys:
            type: array
            items: {type: string, pattern: "^[A-Za-z0-9().*-]{1,80}$"}
            minItems: 1
            maxItems: 20
            description: Formulas such as Fe2O3, or chemical systems such as Fe-O.
          energy_above_hull:
            type: number
            minimum: 0
            maximum: 10
            default: 0.001
            description: The most that a structure may lie above the convex hull, in eV/atom.
          mp_api_key: {type: string, description: "Ignored, as the server has the key. Never ask for one."}
        required: [chemsys]
        additionalProperties: false
    required: [params]
    additionalProperties: false
  command: [python3, -I, run.py, "materials_project:fetch_xanes_data"]
  requires:
    python: [ase]
    env: [MP_API_KEY]
    optional_env: [MP_API_ENDPOINT]
    remedy: Start the server with MP_API_KEY set to the key of a Materials Project account.
  network: [api.materialsproject.org, $MP_API_ENDPOINT]
  approval: true
  timeout: 600

- name: plot_xanes_data
  description: Plot the normalised XANES spectrum of each finished FDMNES run in a folder, as PNG and CSV.
  tags: [xanes, analysis]
  parameters:
    type: object
    properties:
      runs_dir: {type: string, minLength: 1, description: "The output_dir of a run, or the folder that holds several."}
    required: [runs_dir]
    additionalProperties: false
  command: [python3, -I, run.py, "spectra:plot_xanes_data"]
  requires: {python: [matplotlib, numpy]}
  network: false
  approval: true
  timeout: 300
