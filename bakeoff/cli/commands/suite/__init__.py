"""The `suite` commands. They have a module each where they need different parts of the library."""
