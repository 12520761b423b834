- name: run_ase
  description: >-
    Calculate the energy of a molecule or crystal from a structure file, optimize (relax, minimize) its geometry, or
    compute its dipole moment, vibrational frequencies, infrared (IR) spectrum or thermochemistry (enthalpy, entropy,
    Gibbs free energy). Uses EMT, xTB (tblite), MACE, FAIRChem, AIMNet2 or DFT (NWChem, ORCA). For any single-point
    calculation, optimization (optimise, optimisation), normal mode frequency or thermodynamics in quantum chemistry.
    Energies are in eV, and dipoles in debye.
  tags: [ase, simulation]
  parameters:
    type: object
    additionalProperties: false
    required: [params]
    properties:
      params:
        type: object
        description: The simulation.
        additionalProperties: false
        required: [input_structure_file, driver]
        properties:
          input_structure_file: {type: string, minLength: 1, description: "A structure file, or the results of an earlier run."}
          output_results_file: {type: string, minLength: 1, description: "A new .json file, after which the other files are named. Without it, a free name is chosen."}
          driver: {type: string, enum: [energy, dipole, opt, vib, thermo, ir], description: "vib, thermo and ir optimize first."}
          optimizer: {type: string, enum: [bfgs, lbfgs, gpmin, fire, mdmin], default: bfgs, description: Moves the atoms. The cell is fixed.}
          fmax: {type: number, exclusiveMinimum: 0, maximum: 1, default: 0.01, description: "Largest force at convergence, in eV/Å."}
          steps: {type: integer, minimum: 1, maximum: 100000, default: 1000, description: Most optimizer steps.}
          temperature: {type: number, minimum: 0.001, maximum: 100000, default: 298.15, description: "For thermo, in K."}
          pressure: {type: number, minimum: 1.0e-12, maximum: 1.0e+12, default: 101325, description: "For thermo, in Pa."}
          calculator:
            type: object
            description: Without it, mace_mp. Give only the options of the chosen type.
            additionalProperties: false
            required: [calculator_type]
            properties:
              calculator_type: {type: string, description: "emt, tblite, nwchem, orca, mace_mp, mace_off, mace_anicc, mace_polar, fairchem or aimnet2. Dipole and IR need tblite, nwchem, orca, mace_polar or aimnet2."}
              charge: {type: integer, minimum: -100, maximum: 100, description: "Total charge. Default: the file's, or 0."}
              multiplicity: {type: integer, minimum: 1, maximum: 100, description: "2S+1. Default: the file's, or the ground state's where that is evident."}
              asap_cutoff: {type: boolean, default: false, description: "emt: the cutoff of ASAP."}
              method: {type: string, enum: [GFN2-xTB, GFN1-xTB, IPEA1-xTB], default: GFN2-xTB, description: tblite.}
              accuracy: {type: number, minimum: 0.0001, maximum: 100, default: 1, description: "tblite: lower is tighter."}
              electronic_temperature: {type: number, minimum: 0, maximum: 100000, default: 300, description: "tblite: K."}
              max_iterations: {type: integer, minimum: 1, maximum: 10000, default: 250, description: "tblite, nwchem: SCF cycles."}
              initial_guess: {type: string, enum: [sad, eeq], default: sad, description: tblite.}
              mixer_damping: {type: number, exclusiveMinimum: 0, maximum: 1, default: 0.4, description: tblite.}
              spin_polarization: {type: number, minimum: 0, maximum: 10, description: "tblite: scale, usually 1."}
              electric_field: {type: array, minItems: 3, maxItems: 3, items: {type: number}, description: "tblite: V/Å."}
              theory: {type: string, enum: [dft, scf, mp2], default: dft, description: nwchem.}
              xc: {type: string, maxLength: 100, default: PBE, description: "nwchem: the functional."}
              basis: {type: [string, object], additionalProperties: {type: string}, default: 6-31G, description: "nwchem: a basis set, or one for each element."}
              orcasimpleinput: {type: string, maxLength: 500, default: B3LYP def2-TZVP, description: "orca: method and basis, with no job type."}
              orcablocks: {type: string, maxLength: 5000, default: "%pal nprocs 1 end", description: "orca: input blocks."}
              model: {type: string, maxLength: 100, description: "mace, aimnet2: the name of installed weights."}
              device: {type: string, enum: [cpu, cuda], default: cpu, description: "mace, fairchem, aimnet2."}
              default_dtype: {type: string, enum: [float64, float32], default: float64, description: mace.}
              dispersion: {type: boolean, default: false, description: "mace_mp: add D3."}
              damping: {type: string, enum: [bj, zero, bjm, zerom], default: bj, description: "mace_mp: of D3."}
              dispersion_xc: {type: string, maxLength: 40, default: pbe, description: "mace_mp: of D3."}
              dispersion_cutoff: {type: number, minimum: 1, maximum: 100, default: 21.167, description: "mace_mp: of D3, in Å."}
              external_field: {type: array, minItems: 3, maxItems: 3, items: {type: number}, description: "mace_polar: V/Å."}
              model_name: {type: string, maxLength: 100, default: uma-s-1p1, description: "fairchem: the name of installed weights."}
              task_name: {type: string, enum: [omol, omat, oc20, oc25, odac, omc], description: "fairchem: omol for a molecule; required if periodic."}
              inference_settings: {type: string, maxLength: 40, default: default, description: fairchem.}
              seed: {type: integer, minimum: 0, maximum: 2147483647, default: 42, description: fairchem.}
  command: [python3, -I, run.py, "simulation:run_ase"]
  requires:
    python: [ase]
    optional_env: [ORCA_DIR, NWCHEM_BASIS_LIBRARY, OMP_NUM_THREADS]
    paths: [ORCA_DIR, NWCHEM_BASIS_LIBRARY]
  network: false
  approval: true
  timeout: 3600

- name: extract_output_json
  description: Read a JSON file, such as the full results of run_ase.
  tags: [ase, files]
  parameters:
    type: object
    additionalProperties: false
    required: [json_file]
    properties:
      json_file: {type: string, minLength: 1, description: The file.}
  command: [python3, -I, run.py, "jsonfile:extract_output_json"]
  network: false
  approval: true

- name: generate_html
  description: Write an HTML report of a run_ase simulation, with its numbers, spectrum and a 3D view of the structure.
  tags: [report, files]
  parameters:
    type: object
    additionalProperties: false
    required: [results_json_path]
    properties:
      results_json_path: {type: string, minLength: 1, description: The results file of run_ase.}
      output_path: {type: string, minLength: 1, description: "A new .html file to write. Without it, a free name is chosen."}
      xyz_path: {type: string, minLength: 1, description: A structure of the same formula to show in place of the final structure.}
  command: [python3, -I, run.py, "report:generate_html"]
  requires: {python: [ase]}
  network: false
  approval: true

- name: calculator
  description: Evaluate an arithmetic (math) expression, such as a reaction energy, or to convert units.
  tags: [generic]
  parameters:
    type: object
    additionalProperties: false
    required: [expression]
    properties:
      expression: {type: string, minLength: 1, maxLength: 2000, description: "Numbers, + - * / % **, pi, e, and functions such as sqrt, exp, log, log10, sin, abs."}
  command: [python3, -I, run.py, "arithmetic:calculator"]
  requires: {python: [numexpr]}
  network: false
  approval: false
