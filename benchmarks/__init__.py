"""Speed measurements beside DBOS and Absurd. See README.md in this directory."""
