- name: smiles_to_atomsdata
  description: Build a 3D structure from a SMILES with RDKit, and return its atomic numbers and positions in Å.
  tags: [cheminformatics, structure]
  parameters:
    type: object
    additionalProperties: false
    required: [smiles]
    properties:
      smiles: &smiles {type: string, minLength: 1, maxLength: 2000, description: "One molecule, such as CCO."}
      randomSeed: &seed {type: integer, minimum: 0, maximum: 2147483647, default: 2025, description: Picks the conformer.}
  command: [python3, -I, run.py, "smiles:smiles_to_atomsdata"]
  requires: {python: [ase, rdkit]}
  network: false
  approval: false
  timeout: 300

- name: smiles_to_coordinate_file
  description: Build a molecule's 3D structure from a SMILES with RDKit, and save it as a coordinate file for run_ase.
  tags: [cheminformatics, structure, files]
  parameters:
    type: object
    additionalProperties: false
    required: [smiles]
    properties:
      smiles: *smiles
      output_file: {type: string, minLength: 1, description: "A new file to write. Without it, a free name is chosen: use the path in the result."}
      randomSeed: *seed
  command: [python3, -I, run.py, "smiles:smiles_to_coordinate_file"]
  requires: {python: [ase, rdkit]}
  network: false
  approval: true
  timeout: 300

- name: file_to_atomsdata
  description: Read a structure file (XYZ, CIF, PDB, POSCAR, MOL, SDF, traj) as atomic numbers, positions in Å, cell and pbc.
  tags: [ase, files]
  parameters:
    type: object
    additionalProperties: false
    required: [fname]
    properties:
      fname: {type: string, minLength: 1, description: "The file. Of several structures, the last is read."}
  command: [python3, -I, run.py, "structures:file_to_atomsdata"]
  requires: {python: [ase]}
  network: false
  approval: true

- name: save_atomsdata_to_file
  description: Save atoms as a structure file (XYZ, CIF, PDB, POSCAR, traj).
  tags: [ase, files]
  parameters:
    type: object
    additionalProperties: false
    required: [atomsdata]
    properties:
      atomsdata: &atoms
        type: object
        description: A structure.
        additionalProperties: false
        required: [numbers, positions]
        properties:
          numbers: {type: array, minItems: 1, maxItems: 2000, items: {type: integer, minimum: 1, maximum: 118}, description: Atomic numbers.}
          positions: {type: array, maxItems: 2000, items: &vector {type: array, minItems: 3, maxItems: 3, items: {type: number}}, description: "x, y, z of each atom, in Å."}
          cell: {type: [array, "null"], minItems: 3, maxItems: 3, items: *vector, description: "Cell vectors, in Å."}
          pbc: {type: [array, "null"], minItems: 3, maxItems: 3, items: {type: boolean}, description: Periodic along each vector.}
          charge: {type: integer, minimum: -100, maximum: 100, description: "Total charge, in e."}
          multiplicity: {type: [integer, string], minimum: 1, maximum: 100, pattern: "^unknown$", description: "2S+1, or unknown."}
          fixed_atoms: {type: array, maxItems: 2000, items: {type: integer, minimum: 0}, description: "Atoms that do not move, counted from 0."}
          masses: {type: array, maxItems: 2000, items: {type: number, exclusiveMinimum: 0}, description: "Of each atom in u, for isotopes."}
          warnings: {type: array, items: {type: string}, description: As smiles_to_atomsdata gives them. They are not saved.}
      fname: {type: string, minLength: 1, description: "A new file to write, whose suffix picks the format. Without it, a free name is chosen."}
  command: [python3, -I, run.py, "structures:save_atomsdata_to_file"]
  requires: {python: [ase]}
  network: false
  approval: true

- name: get_symmetry_number
  description: The rotational symmetry number of a molecule, as used in thermochemistry.
  tags: [ase, analysis]
  parameters:
    type: object
    additionalProperties: false
    required: [atomsdata]
    properties:
      atomsdata: *atoms
  command: [python3, -I, run.py, "symmetry:get_symmetry_number"]
  requires: {python: [ase, pymatgen]}
  network: false
  approval: false

- name: is_linear_molecule
  description: Whether all atoms of a molecule lie on one line. A single atom is not linear.
  tags: [ase, analysis]
  parameters:
    type: object
    additionalProperties: false
    required: [atomsdata]
    properties:
      atomsdata: *atoms
      tol: {type: number, exclusiveMinimum: 0, maximum: 1, default: 0.001, description: Largest ratio of width to length.}
  command: [python3, -I, run.py, "symmetry:is_linear_molecule"]
  requires: {python: [ase]}
  network: false
  approval: false
