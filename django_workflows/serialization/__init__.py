"""Values and exceptions as the JSON text that rows hold, and the types that they must fit."""
