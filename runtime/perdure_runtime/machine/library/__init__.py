"""What allow-listed names mean inside a flow, where that is not the standard library's own object.

`table` lists them. Everything here keeps its state in plain attributes, so that it can be stored.
"""
