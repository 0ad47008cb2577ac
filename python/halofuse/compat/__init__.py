"""Drop-ins for other libraries, with their names, arguments, defaults and results."""
