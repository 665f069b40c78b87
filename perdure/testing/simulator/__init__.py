"""Runs the real machine, store and worker under seeded faults, on virtual time.

    simulation   tries one seed after another, and shrinks a failure
    setup        the options, the Plan and stand-ins for its steps
    scenario     one seed: a `cluster` of workers, the `world` that they call, and `people`
    faults       what goes wrong, and where
    checks       what must hold after each commit, and at the end
    twin         a Run as the store has it, to compare with a worker's
    loop         the event loops of the simulated processes
    cases        a failure as a pytest case; `records` has the rest of the report
    values       input, results and messages, made up from their contracts

A seed and a list of faults decide everything, so nothing here may read a real clock.
"""
