"""`halofuse doctor`: whether the operators give right results on this machine.

`checks` pairs each operator with its `reference`, `examination` tries them on one of the `targets`,
and `report` gives each target a process, and prints what they find.
"""
