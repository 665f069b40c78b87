"""Joining a Plan to the modules that it uses.

A module is a published flow, and a revision is the id of that flow's own, unlinked Plan. A `use`
definition names a module and says what the caller expects of it. `choosing` picks one revision of
each module in the closure, by the rules in `compatibility`. `linker` then copies each one's
definitions in under the names that `names` describes, and can take them out again.
"""
