"""What users define: workflows and hooks."""
