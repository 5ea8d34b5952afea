"""The same models, written the ordinary way. They share no code with the library."""
