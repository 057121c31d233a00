"""The HTTP interface. It has no workflow logic: each route makes the calls that users make.

`urls` maps paths to the actions in `views`, and `scope` decides which instances those may reach.
`requests` and `responses` hold the JSON shapes, from which `openapi` derives the schema.
"""
