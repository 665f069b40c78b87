"""The Python front end.

1. `sources` reads a file, and `parse_*` turn its libcst tree into a *source tree*: the IR's
   operations, with names not yet resolved. That depends on the file's bytes alone, so it is cached.
2. `scopes` and `names` find what each outside name means, from source and from live objects.
3. `build` follows the flow to all that it reaches, `bodies`, `classes` and `constants` convert each
   piece, and the result is checked and sealed. This is redone in each process, so no edit can
   be missed.
"""
