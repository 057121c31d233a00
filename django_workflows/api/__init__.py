"""The HTTP interface. It holds no workflow logic: each route makes the calls that Python users make.

`urls` maps paths to the actions in `views`, and `scope` decides which instances those may reach.
`requests` and `responses` hold the JSON shapes, from which `openapi` derives the schema.
"""
