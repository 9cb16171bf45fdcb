"""What `cn.tool` takes besides a Tool: functions, frameworks' objects and JSON Schemas."""
