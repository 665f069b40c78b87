"""Cymule's Plans (`cymule.ir/2`), run as Perdure's.

`candidate` reads one and gives it Cymule's id. `lowering` turns it into Perdure's IR, and refuses
what Cymule refuses.
"""
