"""Contracts: JSON Schema 2020-12, derived from annotations and checked on Python values.

A schema describes a value's JSON form. Where one JSON form stands for several Python types,
`format` and the `x-` keywords say which is meant, since values are never coerced.
"""
