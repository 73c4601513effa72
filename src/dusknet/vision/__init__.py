"""Pictures, boxes and drawing. Nothing here knows about networks."""
