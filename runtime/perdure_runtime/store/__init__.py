"""Where Runs live.

`plans`, `runs` and `work` hold the SQL, as functions of a `Database` inside one transaction.
`Store` runs those functions: reads at once, writes in groups that share a commit.
"""
