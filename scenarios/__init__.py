"""The bundled suite: ordinary pytest files, and the scripted agents that it is checked with."""
