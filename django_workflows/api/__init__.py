"""The HTTP interface. It has no workflow logic: each route makes the calls that users make.

`urls` maps paths to the actions in `views`, and `scope` decides which instances those may reach.
`serializers` holds the JSON that goes in and out, from which `openapi` derives the schema.
"""
