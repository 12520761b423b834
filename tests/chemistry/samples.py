"""Documents and receptors that the tests make."""

import io

from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject
from rdkit import Chem
from rdkit.Chem import AllChem

PAGES = [
    "Invoices are paid by the finance office within thirty days.",
    "The catalyst stopped working because sulfur poisoned its platinum surface.",
    "Visitors must wear goggles and gloves inside the laboratory.",
]
# It has no word of the second page.
QUESTION = "Why did our Pt converter lose activity?"


def pdf(pages=PAGES, **encryption):
    def dictionary(**entries):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})

    writer = PdfWriter()
    font = dictionary(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in pages:
        page, contents = writer.add_blank_page(612, 792), DecodedStreamObject()
        page[NameObject("/Resources")] = dictionary(Font=dictionary(F1=font))
        picture = "BI /W 1 /H 1 /BPC 8 /CS /G ID x EI"
        contents.set_data((f"BT /F1 10 Tf 40 700 Td ({text}) Tj ET" if text else picture).encode())
        page.replace_contents(contents)
    if encryption:
        writer.encrypt(**encryption, algorithm="AES-128")
    file = io.BytesIO()
    writer.write(file)
    return file.getvalue()


def embedded(mol):
    mol = Chem.AddHs(mol)
    assert AllChem.EmbedMolecule(mol, randomSeed=7, useRandomCoords=True) == 0
    AllChem.MMFFOptimizeMolecule(mol)
    return mol


def peptide(sequence="AFKWS"):
    """As PDB text without hydrogens, like a crystal structure."""
    return Chem.MolToPDBBlock(Chem.RemoveHs(embedded(Chem.MolFromSequence(sequence))))


# A framework with partial charges. It is in P-1, so the oxygen is there twice.
# Its edges would need 3, 3 and 1 cells, but its skew makes that 4, 4 and 1.
CIF = """data_x
_symmetry_space_group_name_H-M 'P -1'
_symmetry_Int_Tables_number 2
_cell_length_a 9
_cell_length_b 9
_cell_length_c 26
_cell_angle_alpha 90
_cell_angle_beta 90
_cell_angle_gamma 120
loop_
_atom_site_label
_atom_site_type_symbol
_atom_site_fract_x
_atom_site_fract_y
_atom_site_fract_z
_atom_site_charge
Si1a Si 0 0 0 1.5
O1a O 0.2 0.1 0 -0.75
"""
