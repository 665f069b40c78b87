"""Runs the real machine, store and worker under seeded faults, on virtual time.

    simulation   tries one seed after another, and shrinks a failure
    scenario     one seed: a `cluster` of workers, the `world` that they call, and `people`
    faults       what goes wrong, and where
    checks       what must hold after each commit, and at the end
    loop         the event loops of the simulated processes
    values       input, results and messages, made up from their contracts

A seed and a list of faults decide everything, so nothing here may read a real clock.
"""
