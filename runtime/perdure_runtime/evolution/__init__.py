"""How a flow moves from one Plan to the next.

`deploying` moves a head, and `routing` sends each new Run where the head says. In a rollout,
`gatekeeper` counts the arms' outcomes, `gates` weighs them, and `canary` acts on the answer.
"""
