"""What differs between two Plans, and whether it matters.

`lines` flattens a definition, `alignment` pairs the old lines with the new, and `influence` follows
each edit to the effects and waits that it can reach. `roles` says which lines those are, and
`variables` what each line touches. `contracts` compares what crosses a boundary.
Start at `compare`, which joins them and gives the verdict. `sites` matches the sites of two Plans.
"""
