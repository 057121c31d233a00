"""What operators are told about instances. Nothing here changes one."""
