"""The tools of LangChain, FastMCP, pydantic-ai, OpenAI Agents and smolagents, and what they return."""
