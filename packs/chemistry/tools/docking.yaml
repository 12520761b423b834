- name: run_docking
  description: >-
    Dock a small molecule (ligand) into a rigid receptor (protein) with AutoDock Vina. Gives ranked poses, their predicted binding
    affinities in kcal/mol (lower binds better), and files of the poses.
  tags: [docking, simulation]
  parameters:
    type: object
    properties:
      docking_input:
        type: object
        properties:
          candidate:
            type: string
            minLength: 1
            maxLength: 2000
            description: SMILES, name, PubChem CID, or a file (.sdf, .mol, .mol2, .xyz, .pdb, .pdbqt).
          receptor:
            type: string
            minLength: 1
            maxLength: 2000
            description: A .pdb or prepared .pdbqt file; or the SMILES, name or CID of a small host molecule.
          n_poses: {type: integer, minimum: 1, maximum: 100, default: 10, description: Most poses to give.}
          exhaustiveness: {type: integer, minimum: 1, maximum: 256, default: 8, description: Search effort.}
          site_detection:
            type: string
            enum: [auto, reference, fpocket, blind]
            default: auto
            description: >-
              Without center, the box surrounds reference_ligand, fpocket's best pocket, or the whole receptor (blind).
              auto takes the first of these that it can.
          center:
            type: array
            items: {type: number, minimum: -10000, maximum: 10000}
            minItems: 3
            maxItems: 3
            description: The box's x, y, z in Å.
          box_size:
            type: array
            items: {type: number, minimum: 4, maximum: 200}
            minItems: 3
            maxItems: 3
            description: The box's sides in Å. By default they fit the site, or are 20 with center.
          reference_ligand: {type: string, minLength: 1, description: "File of a bound ligand, in the receptor's coordinates."}
          seed: {type: integer, minimum: 1, maximum: 2147483647, default: 2025, description: The same seed gives the same poses.}
        required: [candidate, receptor]
        additionalProperties: false
    required: [docking_input]
    additionalProperties: false
  command: [python3, -I, run.py, "docking:run_docking"]
  requires:
    python: [vina, meeko, rdkit, scipy, gemmi, ase]
    optional_env: [PUBCHEM_URL]
    optional_network: true
    remedy: Vina is installed only in an environment of Python 3.11 or 3.12.
  network: [pubchem.ncbi.nlm.nih.gov, $PUBCHEM_URL]
  approval: true
  timeout: 3600
