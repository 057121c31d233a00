"""What can be stored and how it is spelled: values, errors and durations."""
