"""The compiled inner loops of the verifiers. They do not validate their arguments."""
