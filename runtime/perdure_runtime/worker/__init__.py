"""Joins the machine to the store and to the user's steps.

`worker` claims Runs, and `commits` groups their progress. An `active_run` feeds events to its
machine and decides what to commit, and its `dispatch` chooses the steps that come next. After the
commit, each `attempt` calls a step, and `policy` says what its failure means.
"""
