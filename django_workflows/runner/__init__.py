"""The process that runs workflows.

| Thread | Its job | Its connection |
|---|---|---|
| main | Signals, and a shutdown that ends on time whatever hangs | none |
| dispatcher | Wakes and claims instances, and starts their passages | its own, which listens |
| writer | Commits every passage's records, many to a statement | its own |
| heartbeat | Shows that the runner lives, and frees dead runners' instances | its own |
| maintenance | Fires schedules, prunes, cleans up, backfills partitions | its own |
| workers | Plain workflows and callbacks | Django's, one each |
| loop | Async workflows | none |
"""
