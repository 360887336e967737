"""The nelsa command. It holds no physics and no statistics."""
