"""The flight recorder for LLM serving."""
