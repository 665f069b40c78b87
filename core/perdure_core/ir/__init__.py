"""`perdure.ir/1`: a flow and all the code it reaches, as a closed JSON tree.

    amount = await quote(order)

    {"op": "assign", "targets": [{"op": "name", "name": "amount"}],
     "value": {"op": "await", "site": "checkout/quote~5f1c",
               "value": {"op": "call", "function": {"op": "step", "name": "quote"},
                         "args": [{"op": "name", "name": "order"}], "keywords": []}}}

Read `nodes` for the operations, `allowlist` for the outside names, and `plan` for sealing.
"""
