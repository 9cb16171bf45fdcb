"""Seven RDKit tools and 60 questions of one to three steps.

No target comes from the tools: each is worked out from the table of textbook formulas and counts below.
"""

import re
from typing import Any

import corral_nb as cn

try:
    from rdkit import Chem, rdBase
    from rdkit.Chem import Descriptors, rdMolDescriptors
except ImportError:
    raise ImportError('The chemistry suite needs RDKit. From the project\'s folder: pip install ".[chem]"') from None

# Stock code, SMILES, formula, rings, hydroxyl groups.
STOCK = (
    ("K11", "CC(=O)Oc1ccccc1C(=O)O", "C9H8O4", 1, 1),  # Aspirin.
    ("K12", "Cn1cnc2c1c(=O)n(C)c(=O)n2C", "C8H10N4O2", 2, 0),  # Caffeine.
    ("K13", "CC(=O)Nc1ccc(O)cc1", "C8H9NO2", 1, 1),  # Paracetamol.
    ("K14", "OCC(O)CO", "C3H8O3", 0, 3),  # Glycerol.
    ("K15", "c1ccc2cc3ccccc3cc2c1", "C14H10", 3, 0),  # Anthracene.
    ("K16", "CN1CCCC1c1cccnc1", "C10H14N2", 2, 0),  # Nicotine.
    ("K17", "COc1cc(C=O)ccc1O", "C8H8O3", 1, 1),  # Vanillin.
    ("K18", "OCC1OC(O)C(O)C(O)C1O", "C6H12O6", 1, 5),  # Glucose.
    ("K19", "OC(=O)CC(O)(CC(=O)O)C(=O)O", "C6H8O7", 0, 4),  # Citric acid.
    ("K20", "NCCc1ccc(O)c(O)c1", "C8H11NO2", 1, 2),  # Dopamine.
)
ATOMIC_WEIGHTS = {"C": 12.011, "H": 1.008, "N": 14.007, "O": 15.999}


def _molecule(smiles: str) -> Any:
    with rdBase.BlockLogs():
        molecule = Chem.MolFromSmiles(smiles) if smiles.strip() else None
    if molecule is None:
        raise ValueError(f"{smiles!r} is no valid SMILES.")
    return molecule


@cn.tool
def look_up_stock(code: str) -> str:
    """Look up a bottle in stock.

    [BRIEF] Gives the SMILES of a stock code. [/BRIEF]
    [DETAILED] Other tools take SMILES, not codes. [/DETAILED]
    [PROCEDURAL] Use it when a task names a bottle. [/PROCEDURAL]
    [CONTEXTUAL] It reads the stock list. [/CONTEXTUAL]
    [WORKFLOW_INTEGRATION] Pass its result to another tool. [/WORKFLOW_INTEGRATION]
    [SYNTACTICAL] K and two digits. [/SYNTACTICAL]
    [EXAMPLES] look_up_stock(code="K42") [/EXAMPLES]
    [RAISES] Fails on an unknown code. [/RAISES]
    [LIMITATIONS] It takes no names. [/LIMITATIONS]

    Args:
        code: [ARGS_BRIEF] The stock code. [/ARGS_BRIEF]
    """
    for known, smiles, *_ in STOCK:
        if known == code:
            return smiles
    raise ValueError(f"No bottle {code!r}.")


@cn.tool
def get_formula_from_smiles(smiles: str) -> str:
    """Find a molecular formula.

    [BRIEF] Gives the formula of a SMILES. [/BRIEF]
    [DETAILED] Hydrogens are counted too. [/DETAILED]
    [PROCEDURAL] Use it rather than count atoms. [/PROCEDURAL]
    [CONTEXTUAL] It uses Hill order. [/CONTEXTUAL]
    [WORKFLOW_INTEGRATION] For a bottle, look up its SMILES first. [/WORKFLOW_INTEGRATION]
    [SYNTACTICAL] Copy the SMILES exactly. [/SYNTACTICAL]
    [EXAMPLES] get_formula_from_smiles(smiles="CCN") [/EXAMPLES]
    [RAISES] Fails on invalid SMILES. [/RAISES]
    [LIMITATIONS] Isomers share a formula. [/LIMITATIONS]

    Args:
        smiles: [ARGS_BRIEF] The molecule. [/ARGS_BRIEF]
    """
    return rdMolDescriptors.CalcMolFormula(_molecule(smiles))


@cn.tool
def validate_smiles(smiles: str) -> str:
    """Check a SMILES.

    [BRIEF] Answers valid or invalid. [/BRIEF]
    [DETAILED] It checks syntax and valences. [/DETAILED]
    [PROCEDURAL] Use it when a SMILES is in doubt. [/PROCEDURAL]
    [CONTEXTUAL] RDKit parses the text. [/CONTEXTUAL]
    [WORKFLOW_INTEGRATION] Check first, then measure. [/WORKFLOW_INTEGRATION]
    [SYNTACTICAL] One SMILES in each call. [/SYNTACTICAL]
    [EXAMPLES] validate_smiles(smiles="C1CC") [/EXAMPLES]
    [RAISES] It never fails. [/RAISES]
    [LIMITATIONS] Valid does not mean stable. [/LIMITATIONS]

    Args:
        smiles: [ARGS_BRIEF] The text to check. [/ARGS_BRIEF]
    """
    try:
        _molecule(smiles)
    except ValueError:
        return "invalid"
    return "valid"


@cn.tool
def molar_mass(smiles: str) -> float:
    """Find a molar mass.

    [BRIEF] Gives grams per mole. [/BRIEF]
    [DETAILED] It rounds to two decimals. [/DETAILED]
    [PROCEDURAL] Use it before weighing. [/PROCEDURAL]
    [CONTEXTUAL] It averages over isotopes. [/CONTEXTUAL]
    [WORKFLOW_INTEGRATION] Pass its result to grams_needed. [/WORKFLOW_INTEGRATION]
    [SYNTACTICAL] Give SMILES, not a formula. [/SYNTACTICAL]
    [EXAMPLES] molar_mass(smiles="CCN") [/EXAMPLES]
    [RAISES] Fails on invalid SMILES. [/RAISES]
    [LIMITATIONS] It is no exact mass. [/LIMITATIONS]

    Args:
        smiles: [ARGS_BRIEF] The molecule. [/ARGS_BRIEF]
    """
    return round(Descriptors.MolWt(_molecule(smiles)), 2)


@cn.tool
def count_rings(smiles: str) -> int:
    """Count rings.

    [BRIEF] Gives a molecule's number of rings. [/BRIEF]
    [DETAILED] Fused rings count one each. [/DETAILED]
    [PROCEDURAL] Use it for any kind of ring. [/PROCEDURAL]
    [CONTEXTUAL] It finds the smallest rings. [/CONTEXTUAL]
    [WORKFLOW_INTEGRATION] For a bottle, look up its SMILES first. [/WORKFLOW_INTEGRATION]
    [SYNTACTICAL] Keep the SMILES's digits. [/SYNTACTICAL]
    [EXAMPLES] count_rings(smiles="C1CC1") [/EXAMPLES]
    [RAISES] Fails on invalid SMILES. [/RAISES]
    [LIMITATIONS] It gives no ring sizes. [/LIMITATIONS]

    Args:
        smiles: [ARGS_BRIEF] The molecule. [/ARGS_BRIEF]
    """
    return rdMolDescriptors.CalcNumRings(_molecule(smiles))


@cn.tool
def count_groups(smiles: str, pattern: str) -> int:
    """Count functional groups.

    [BRIEF] Counts a pattern in a molecule. [/BRIEF]
    [DETAILED] The pattern is SMARTS, not a name. [/DETAILED]
    [PROCEDURAL] Use it for groups such as hydroxyl. [/PROCEDURAL]
    [CONTEXTUAL] It matches substructures. [/CONTEXTUAL]
    [WORKFLOW_INTEGRATION] For a bottle, look up its SMILES first. [/WORKFLOW_INTEGRATION]
    [SYNTACTICAL] Hydroxyl is [OH], carbonyl is C=O. [/SYNTACTICAL]
    [EXAMPLES] count_groups(smiles="OCCO", pattern="[OH]") [/EXAMPLES]
    [RAISES] Fails on an invalid pattern. [/RAISES]
    [LIMITATIONS] Matches may overlap. [/LIMITATIONS]

    Args:
        smiles: [ARGS_BRIEF] The molecule. [/ARGS_BRIEF]
        pattern: [ARGS_BRIEF] The group. [/ARGS_BRIEF]
    """
    with rdBase.BlockLogs():
        query = Chem.MolFromSmarts(pattern) if pattern.strip() else None
    if query is None:
        raise ValueError(f"{pattern!r} is no valid pattern.")
    return len(_molecule(smiles).GetSubstructMatches(query))


@cn.tool
def grams_needed(molar_mass: float, amount: float) -> float:
    """Work out a mass to weigh.

    [BRIEF] Gives the grams for an amount. [/BRIEF]
    [DETAILED] It rounds to a milligram. [/DETAILED]
    [PROCEDURAL] Use it rather than multiply. [/PROCEDURAL]
    [CONTEXTUAL] It takes the solid as pure. [/CONTEXTUAL]
    [WORKFLOW_INTEGRATION] Call molar_mass first. [/WORKFLOW_INTEGRATION]
    [SYNTACTICAL] Give numbers without units. [/SYNTACTICAL]
    [EXAMPLES] grams_needed(molar_mass=45.08, amount=20) [/EXAMPLES]
    [RAISES] Fails on a negative number. [/RAISES]
    [LIMITATIONS] It knows no volumes. [/LIMITATIONS]

    Args:
        molar_mass: [ARGS_BRIEF] Grams per mole. [/ARGS_BRIEF]
        amount: [ARGS_BRIEF] How much. [/ARGS_BRIEF] [ARGS_DETAILED] In millimoles. [/ARGS_DETAILED]
    """
    if molar_mass < 0 or amount < 0:
        raise ValueError("A mass or an amount cannot be negative.")
    return round(molar_mass * amount / 1000, 3)


def _tasks() -> list[cn.Task]:
    tasks = []
    for index, (code, smiles, formula, rings, hydroxyls) in enumerate(STOCK):
        mass = sum(ATOMIC_WEIGHTS[atom] * int(count or 1) for atom, count in re.findall(r"([A-Z])(\d*)", formula))
        millimoles = 50 + 25 * index
        # An unclosed ring or branch makes a SMILES invalid, whatever else it holds.
        doubtful, verdict = (smiles, "valid") if index % 2 else (smiles + ("C9" if index % 4 else "("), "invalid")
        questions: dict[str, tuple[str, Any, int]] = {
            "formula": (f"What is the molecular formula of {smiles}?", formula, 1),
            "mass": (f"What is the molar mass of {smiles}, in g/mol?", round(mass, 2), 1),
            "valid": (f"Is {doubtful} a valid SMILES? Answer with one word: valid or invalid.", verdict, 1),
            "rings": (f"How many rings has the compound in bottle {code}? Answer in digits.", rings, 2),
            "hydroxyls": (f"How many hydroxyl groups, those of acids included, has the compound in bottle {code}? Answer in digits.", hydroxyls, 2),
            "weigh": (f"How many grams from bottle {code} make {millimoles} mmol? End with the number.", round(mass * millimoles / 1000, 3), 3),
        }  # fmt: skip
        tasks += [
            cn.Task(f"{kind}-{code}", prompt, target=target, metadata={"steps": steps})
            for kind, (prompt, target, steps) in questions.items()
        ]
    return tasks


def answered_right(attempt: Any) -> float:
    target = attempt.task.target
    if target in ("valid", "invalid"):
        said = re.sub(r"(?:\bnot|n't) (?:a )?valid", "invalid", attempt.answer.lower())
        return float(set(re.findall(r"\b(?:in)?valid\b", said)) == {target})
    return cn.scorers.contains(attempt) if isinstance(target, str) else cn.scorers.number(relative=0.001)(attempt)


suite = cn.Suite(
    "chemistry",
    tools=[
        look_up_stock,
        get_formula_from_smiles,
        validate_smiles,
        molar_mass,
        count_rings,
        count_groups,
        grams_needed,
    ],
    tasks=_tasks(),
    scorer=answered_right,
)
