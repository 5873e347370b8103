"""Code that runs inside a sandbox. It is sent as text, and must work on Python 3.8.

It uses only the standard library, except that `reporter` is a pytest plugin. An agent can read
the two reporters and `report_client`, so their text must not mention faults or this project.
"""
