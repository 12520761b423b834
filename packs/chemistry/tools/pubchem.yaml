- name: molecule_name_to_smiles
  description: Look up the SMILES of a molecule by its common or IUPAC name, in PubChem. It keeps the stereochemistry.
  tags: [cheminformatics, structure]
  parameters:
    type: object
    properties:
      name: {type: string, minLength: 1, maxLength: 2000, description: "The compound's name, such as aspirin."}
      include_stereochemistry:
        type: boolean
        default: true
        description: Ignored. Stereochemistry and isotopes are always kept.
    required: [name]
    additionalProperties: false
  command: [python3, -I, run.py, "pubchem:molecule_name_to_smiles"]
  requires: {executables: [python3], optional_env: [PUBCHEM_URL]}
  network: [pubchem.ncbi.nlm.nih.gov, $PUBCHEM_URL]
  timeout: 150
