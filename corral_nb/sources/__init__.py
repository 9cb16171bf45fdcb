"""Files and MCP servers, turned into tools."""
