"""The classical protections of tables. None of them carries a formal guarantee."""

from noisewall.protect.tables.cell_key import perturb_table
from noisewall.protect.tables.published import audit_table
from noisewall.protect.tables.rounding import round_table
from noisewall.protect.tables.suppression import SuppressedTable, suppress_table

__all__ = ["SuppressedTable", "audit_table", "perturb_table", "round_table", "suppress_table"]
