"""Files of tool definitions: reading them, and comparing two."""
